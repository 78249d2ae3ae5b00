package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/roq-go/roq/internal/interrupt"
)

// T is the part of [testing.TB] that the harness uses. A program gets one from [Run].
type T interface {
	Helper()
	TempDir() string
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Main runs a program with a context that a signal ends, and exits with 1 if the program fails.
func Main(name string, program func(context.Context) error) {
	if err := program(interrupt.Context()); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// A Scope is to a program what [testing.T] is to a test: it owns goroutines, directories and
// clusters, and ends at the first fatal error. It is safe for concurrent use.
type Scope struct {
	ctx        context.Context
	cancel     context.CancelFunc
	tempRoot   string
	goroutines sync.WaitGroup

	mu             sync.Mutex
	cleanups       []func()
	failures, logs []error
}

// Run calls body in a new Scope, and cleans up after it. It returns the failures, followed by the
// log if there are any. Temporary directories go into tempRoot, or the system's if that is empty.
func Run(ctx context.Context, tempRoot string, body func(*Scope)) error {
	s := &Scope{tempRoot: tempRoot}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.Go(func() {
		defer s.cancel()
		body(s)
	})
	s.goroutines.Wait()
	interruption := context.Cause(ctx)
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.Go(cleanup)
		s.goroutines.Wait()
	}
	if !s.Failed() {
		return nil
	}
	return errors.Join(interruption, errors.Join(s.failures...), errors.Join(s.logs...))
}

// Context returns a context that ends with the scope's body, or at the first fatal error.
func (s *Scope) Context() context.Context { return s.ctx }

// Go calls work in a goroutine, in which it may fail the scope. The function that it returns waits
// for work, and ends the calling goroutine too unless work has returned.
func (s *Scope) Go(work func()) (wait func()) {
	ended, returned := make(chan struct{}), false
	s.goroutines.Go(func() {
		defer close(ended)
		work()
		returned = true
	})
	return func() {
		<-ended
		if !returned {
			runtime.Goexit()
		}
	}
}

// Background is like [Scope.Go] for work that goes on until its context ends, which stop brings about.
func (s *Scope) Background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	wait := s.Go(func() { work(ctx) })
	return func() {
		cancel()
		wait()
	}
}

// Must is [Scope.Fatalf] for an error that is not nil.
func (s *Scope) Must(err error) { must(s, err) }

// Fatalf fails the scope, and ends its context and the calling goroutine. Only the first failure
// is reported in this way, since later ones follow from it.
func (s *Scope) Fatalf(format string, args ...any) {
	if !s.Failed() {
		s.Errorf(format, args...)
	}
	s.cancel()
	runtime.Goexit()
}

// Errorf fails the scope, and lets it go on.
func (s *Scope) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, fmt.Errorf(format, args...))
}

// Failed reports whether the scope has failed.
func (s *Scope) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.failures) > 0
}

// Logf keeps a text for the report of a failure. It leaves out the middle of a long one.
func (s *Scope) Logf(format string, args ...any) {
	const head, tail = 200, 2000
	text := fmt.Sprintf(format, args...)
	if len(text) > head+tail {
		text = text[:head] + "\n[...]\n" + text[len(text)-tail:]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs = append(s.logs, errors.New(text))
}

// Cleanup has cleanup called when the scope's goroutines have ended, before those added earlier.
func (s *Scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

// Defer is [Scope.Cleanup] for a function whose error fails the scope.
func (s *Scope) Defer(cleanup func() error) { s.Cleanup(func() { s.Must(cleanup()) }) }

// TempDir returns a new directory, which is removed at the end.
func (s *Scope) TempDir() string {
	dir, err := os.MkdirTemp(s.tempRoot, "roq-")
	s.Must(err)
	s.Defer(func() error { return os.RemoveAll(dir) })
	return dir
}

// Helper does nothing, since a scope reports no line numbers.
func (s *Scope) Helper() {}
