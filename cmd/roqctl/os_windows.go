package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// notifyOfResize does nothing, since Windows has no such signal. A new size shows with the next snapshot.
func notifyOfResize(chan<- os.Signal) {}

func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// killProcessGroup kills a process and its descendants. It does nothing if that process has ended.
func killProcessGroup(leader int) error {
	const notFound = 128
	taskkill := exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(leader))
	if err := taskkill.Run(); err != nil && taskkill.ProcessState.ExitCode() != notFound {
		return fmt.Errorf("cannot kill process %d: %w", leader, err)
	}
	return nil
}
