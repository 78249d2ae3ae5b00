package testkit

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"syscall"

	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/daemon/settings"
)

// A driver runs a node in one of three ways: inside this process ([inProcess]), as a process of its
// own ([subprocess]), or in a simulation ([Machine]).
type driver interface {
	start(t T, o settings.Options, log io.Writer) (*run, error)
	// kill ends the current run as SIGKILL would.
	kill() error
	setFrozen(bool) error
	// wipe empties a stopped node's data directory.
	wipe(dataDir string) error
}

// A run is a node from one start until it ends.
type run struct {
	// shutDown asks the node to stop, as SIGTERM does.
	shutDown func()
	// abort ends a run that does not stop, as far as that is possible.
	abort func()
	*exit
}

// An exit is how a goroutine or a process has ended. Its err is set before done is closed.
type exit struct {
	done chan struct{}
	err  error
}

// goExit calls work in a goroutine.
func goExit(work func() error) *exit {
	e := &exit{done: make(chan struct{})}
	go func() {
		defer close(e.done)
		e.err = work()
	}()
	return e
}

// HasEnded reports, without waiting, whether it has ended.
func (e *exit) HasEnded() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// runDaemon runs a node in goroutines of this process.
func runDaemon(o settings.Options, env daemon.Environment, log io.Writer, level slog.Leveler) (*run, error) {
	node, err := daemon.New(o, env, slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: level})))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	return &run{shutDown: cancel, abort: cancel, exit: goExit(func() error { return node.Run(ctx) })}, nil
}

// inProcess runs a node inside this process, with real sockets and files.
type inProcess struct{}

var errNoProcess = errors.New("the node has no process of its own: set Options.Processes")

func (inProcess) start(t T, o settings.Options, log io.Writer) (*run, error) {
	t.Helper()
	// A child that any test is forking shares the last run's listeners, until it has started.
	for _, port := range []int{o.LookupPort, o.AdminPort, o.TopologyPort, o.HostPort, o.HTTPPort, o.GatewayPort} {
		Eventually(t, "the ports of "+o.HostName()+" are free", func() bool { return canBind(port + o.PortOffset) })
	}
	return runDaemon(o, daemon.System(), log, o.LogLevel)
}

func (inProcess) kill() error               { return errNoProcess }
func (inProcess) setFrozen(bool) error      { return errNoProcess }
func (inProcess) wipe(dataDir string) error { return os.RemoveAll(dataDir) }

// subprocess runs a node as a roqd.
type subprocess struct {
	prefix  []string
	program string   // empty for this version's roqd
	process *Process // of the current or last run
}

func (s *subprocess) start(t T, o settings.Options, log io.Writer) (*run, error) {
	t.Helper()
	program := s.program
	if program == "" {
		program = Build(t, "roqd", HasRaceDetector())
	}
	args := slices.Concat(s.prefix, []string{program}, o.Args())
	cmd := isolatedCommand(args[0], args[1:]...)
	cmd.Stderr = log
	p := startProcess(t, cmd)
	s.process = p
	return &run{shutDown: func() { p.Signal(syscall.SIGTERM) }, abort: p.abort, exit: p.exit}, nil
}

func (s *subprocess) kill() error {
	s.process.Kill()
	return nil
}

func (s *subprocess) setFrozen(frozen bool) error {
	if !frozen {
		s.process.Signal(syscall.SIGCONT)
		return nil
	}
	s.process.Signal(syscall.SIGSTOP)
	_, err := syscall.Wait4(s.process.PID(), nil, syscall.WUNTRACED, nil) // The signal takes a moment.
	return err
}

func (*subprocess) wipe(dataDir string) error { return os.RemoveAll(dataDir) }
