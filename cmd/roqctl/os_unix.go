//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

func notifyOfResize(resized chan<- os.Signal) { signal.Notify(resized, syscall.SIGWINCH) }

func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
