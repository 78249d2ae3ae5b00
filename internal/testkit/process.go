package testkit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// Process is a child that ends with its test, or with the test binary if that dies first.
type Process struct {
	t              T
	cmd            *exec.Cmd
	stdout, stderr transcript
	*exit
}

// Spawn starts cmd, and records the output that cmd does not send elsewhere. At the end of the test
// the process is killed, and its output printed if the test has failed.
func Spawn(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := startProcess(t, cmd)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("%v (%v)\nstdout:\n%s\nstderr:\n%s", cmd, cmd.ProcessState, p.Stdout(), p.Stderr())
		}
	})
	return p
}

func startProcess(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = time.Second // A grandchild may hold the pipes.
	if err := cmd.Start(); err != nil {
		t.Fatalf("starting %v: %v", cmd, err)
	}
	stopWatchdog, err := startWatchdog(cmd.Process.Pid)
	if err != nil {
		t.Fatalf("starting the watchdog of %v: %v", cmd, errors.Join(err, cmd.Process.Kill(), cmd.Wait()))
	}
	p.exit = goExit(func() error { return errors.Join(cmd.Wait(), stopWatchdog()) })
	return p
}

// startWatchdog has a shell kill the process if a pipe from this process closes with nothing written.
// Unlike a cleanup, that survives a panic, a timeout and SIGKILL; unlike Pdeathsig, it works on macOS.
func startWatchdog(pid int) (stopWatchdog func() error, err error) {
	watchdog := exec.Command("sh", "-c", `read -r _ || kill -KILL "$0"`, strconv.Itoa(pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must not reach the watchdog.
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
	<-p.done
}

// abort has a Go program write its goroutines to standard error, and then kills it.
func (p *Process) abort() {
	p.Signal(syscall.SIGQUIT)
	select {
	case <-p.done:
	case <-time.After(time.Second):
	}
	p.Kill()
}

// CPUTime returns the processor time that the process has used.
func (p *Process) CPUTime() time.Duration {
	p.t.Helper()
	times, err := (&process.Process{Pid: int32(p.PID())}).Times()
	must(p.t, err)
	return time.Duration((times.User + times.System) * float64(time.Second))
}

// PeakRSS returns the most bytes that the process has had in memory. It needs Linux.
func (p *Process) PeakRSS() uint64 {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	must(p.t, err)
	var kibibytes uint64
	_, figure, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(figure, &kibibytes)
	must(p.t, err)
	return kibibytes << 10
}

// Wait returns the exit code, which is -1 after a fatal signal. It fails the test if the process
// runs on for too long.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(2 * timeout):
		p.t.Fatalf("%v did not end within %v", p.cmd, 2*timeout)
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
