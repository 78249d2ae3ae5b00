//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func notifyOfResize(resized chan<- os.Signal) { signal.Notify(resized, syscall.SIGWINCH) }

func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// killProcessGroup kills the process that leads a group, and all that it has started there. It does
// nothing if they have ended.
func killProcessGroup(leader int) error {
	if err := syscall.Kill(-leader, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("cannot kill process group %d: %w", leader, err)
	}
	return nil
}
