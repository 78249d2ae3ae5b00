package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A process is one of a broker's.
type process struct {
	cmd     *exec.Cmd
	logPath string
	ended   chan struct{}
}

// start runs one of the programs in workDir until the turn ends, or this process does.
func (t *turn) start(program string, args ...string) error {
	log, err := os.CreateTemp(t.dir, program+"-*.log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(filepath.Join(workDir, program), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ROQ_") })
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &process{cmd, log.Name(), make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // it is killed as a rule, and lastWords shows any other end
	}()
	t.brokers = append(t.brokers, p)
	t.atEnd(p.kill)
	return nil
}

func (p *process) kill() error {
	if err := p.cmd.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-p.ended
	return nil
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// lastWords describes a process that has ended, for the report of a failed turn.
func (p *process) lastWords() error {
	const keep = 2000
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err
	}
	return fmt.Errorf("%v (%v) logged:\n%s", p.cmd, p.cmd.ProcessState, log[max(0, len(log)-keep):])
}

type usage struct {
	cpu       time.Duration
	peakBytes uint64
}

func usageOf(processes []*process) (usage, error) {
	var sum usage
	for _, p := range processes {
		proc, err := procfs.NewProc(p.cmd.Process.Pid)
		if err != nil {
			return usage{}, err
		}
		stat, statErr := proc.Stat()
		status, statusErr := proc.NewStatus()
		if err := errors.Join(statErr, statusErr); err != nil {
			return usage{}, err
		}
		sum.cpu += time.Duration(stat.CPUTime() * float64(time.Second))
		sum.peakBytes += status.VmHWM
	}
	return sum, nil
}
