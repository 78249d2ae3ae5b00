package testkit

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a child that ends with its test, or with the test binary if that dies first.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr transcript
	ended          chan struct{}
	err            error
}

// Spawn starts cmd, and records the output that cmd does not send elsewhere. At the end of the test
// the process is killed, and its output printed if the test has failed.
func Spawn(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := start(t, cmd)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("%v\nstdout:\n%s\nstderr:\n%s", cmd, p.Stdout(), p.Stderr())
		}
	})
	return p
}

func start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes
	if err := cmd.Start(); err != nil {
		t.Fatalf("starting %v: %v", cmd, err)
	}
	dismiss, err := watchOver(cmd.Process.Pid)
	if err != nil {
		t.Fatalf("starting the watchdog of %v: %v", cmd, errors.Join(err, cmd.Process.Kill(), cmd.Wait()))
	}
	go func() {
		defer close(p.ended)
		p.err = errors.Join(cmd.Wait(), dismiss())
	}()
	return p
}

// watchOver has a shell kill the process if the pipe from this one closes without a word. Unlike a
// cleanup, that survives a panic, a timeout and SIGKILL; unlike Pdeathsig, it works on macOS.
func watchOver(pid int) (dismiss func() error, err error) {
	watchdog := exec.Command("sh", "-c", `read -r _ || kill -KILL "$0"`, strconv.Itoa(pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the reach of Ctrl-C
	pipe, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() error {
		_, err := io.WriteString(pipe, "\n")
		return errors.Join(err, watchdog.Wait())
	}, watchdog.Start()
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Errorf("sending %v to %v: %v", signal, p.cmd, err)
	}
}

// Kill ends the process with SIGKILL, and waits until it is gone.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	<-p.ended
}

// Wait returns the exit code, which is -1 after a fatal signal. It fails the test if the process
// runs on for too long.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(2 * patience):
		p.t.Fatalf("%v did not end within %v", p.cmd, 2*patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// transcript keeps the end of what was written to it. It is safe for concurrent use.
type transcript struct {
	mu   sync.Mutex
	text []byte
}

func (t *transcript) Write(p []byte) (int, error) {
	const keep = 16 << 20
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-keep):]
	return len(p), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
