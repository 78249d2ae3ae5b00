package main

import (
	"os"
	"syscall"
)

// notifyOfResize does nothing, since Windows has no such signal. A new size shows with the next snapshot.
func notifyOfResize(chan<- os.Signal) {}

func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
