@echo off
rem Makes .venv and installs ggufprobe in it. PowerShell and cmd find this file under the name scripts/setup.
setlocal
set "launch=python"
where /q py && set "launch=py -3"
if defined PYTHON set launch="%PYTHON%"
%launch% "%~dp0setup.py"
exit /b %errorlevel%
