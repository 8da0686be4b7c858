@echo off
rem Runs the main job on a small real model. Takes the options of `ggufprobe demo`.
call "%~dp0setup.cmd"
if %errorlevel% neq 0 exit /b %errorlevel%
"%~dp0..\.venv\Scripts\python.exe" -P -m ggufprobe demo %*
exit /b %errorlevel%
