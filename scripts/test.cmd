@echo off
rem Runs the tests. Takes pytest's options.
setlocal
call "%~dp0setup.cmd"
if %errorlevel% neq 0 exit /b %errorlevel%
set "PATH=%~dp0..\.venv\Scripts;%PATH%"
cd /d "%~dp0.."
python -m pytest %*
exit /b %errorlevel%
