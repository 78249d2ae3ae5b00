package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// guardName is the name under which roqctl runs as a guard. It lacks "roqctl", so that a kill by that
// name leaves the guard to do its work.
const guardName = "roq-guard"

// These stand in for a process ID in a line to the guard.
const (
	notStartedYet = 0
	attemptOver   = -1
)

// These bound the guard's search for commands that it was not told of.
const (
	searches    = 4
	searchPause = 50 * time.Millisecond
)

// guard is a second process that cleans up after a worker, however that ends. The worker tells it of
// each attempt through a pipe, which the system closes even after SIGKILL.
type guard struct {
	process *exec.Cmd
	pipe    io.WriteCloser
}

func startGuard() (*guard, error) {
	process := exec.Command(ownExecutable())
	process.Args, process.Stderr = []string{guardName}, os.Stderr
	process.SysProcAttr = ownProcessGroup() // A kill of the worker's process group must not reach the guard.
	pipe, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start %s, which ends the commands if this worker is killed: %w", guardName, err)
	}
	return &guard{process, pipe}, nil
}

// ownExecutable prefers Linux's link, because a process takes its short name from the path that started it.
func ownExecutable() string {
	const link = "/proc/self/exe"
	if _, err := os.Stat(link); err == nil {
		return link
	}
	path, _ := os.Executable() // The name that started this process is the last resort.
	return cmp.Or(path, os.Args[0])
}

// tell gives the guard the process of the attempt whose files are in dir. It is safe for concurrent use.
func (g *guard) tell(dir string, pid int) error {
	if _, err := fmt.Fprintf(g.pipe, "%d %q\n", pid, dir); err != nil {
		return fmt.Errorf("%s has ended: %w", guardName, err)
	}
	return nil
}

func (g *guard) close() error {
	if err := errors.Join(g.pipe.Close(), g.process.Wait()); err != nil {
		return fmt.Errorf("%s: %w", guardName, err)
	}
	return nil
}

// runGuard is the guard's process. Once the worker is gone, it kills the commands that were running, and
// removes their files.
func runGuard(worker io.Reader) (err error) {
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP) // A service manager may signal all of a worker's processes.
	running := map[string]int{}
	for lines := bufio.NewReader(worker); ; {
		var pid int
		var dir string
		if _, err := fmt.Fscanf(lines, "%d %q\n", &pid, &dir); err != nil {
			break
		}
		running[dir] = pid
		if pid == attemptOver {
			delete(running, dir)
		}
	}
	var starting []string
	for dir, pid := range running {
		if pid == notStartedYet {
			starting = append(starting, dir)
		} else {
			err = errors.Join(err, killProcessGroup(pid))
		}
	}
	// A process shows no environment while it loads its program, so one search could miss it.
	for i := 0; i < searches && len(starting) > 0; i++ {
		time.Sleep(time.Duration(i) * searchPause)
		err = errors.Join(err, killByValues(starting))
	}
	for dir := range running {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}

// killByValues kills the commands that the worker had started, but not told of yet. It knows them by
// ROQ_VALUES in their environment, which only Linux shows.
func killByValues(dirs []string) (err error) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ") // The pattern is valid.
	for _, path := range paths {
		environ, _ := os.ReadFile(path) // The process may have ended, or be another user's.
		hasValues := func(dir string) bool { return bytes.Contains(environ, []byte(valuesEntry(dir)+"\x00")) }
		pid, nameErr := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if nameErr != nil || !slices.ContainsFunc(dirs, hasValues) {
			continue
		}
		err = errors.Join(err, killProcessGroup(pid))
		if process, findErr := os.FindProcess(pid); findErr == nil {
			_ = process.Kill() // This is for a child whose group has lost its leader. Any other has just been killed.
		}
	}
	return err
}
