package gcmconn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// places is how many of a line's attempts run at one time.
	places = 32
	// rest is how long a place stays taken after an attempt that is likely to be repeated.
	rest = 100 * time.Millisecond
)

// lines are for the whole process, since its clients share the processors and the servers.
var lines = lineSet{byName: map[string]*line{}}

// line keeps a crowd from doing the same thing all at once, when each would time out on work that is
// half done, and begin again. A few callers never wait in it. Its set's lock guards it.
type line struct {
	name    string
	taken   chan struct{}
	members int // those that wait or have a place
	// answered is when a dial last got an answer.
	answered time.Time
	// waiting ends when those that now wait are sent away.
	waiting  context.Context
	sendAway context.CancelCauseFunc
}

// lineSet holds the lines that have members.
type lineSet struct {
	mu     sync.Mutex
	byName map[string]*line
}

// Dial runs dial when the process has few others to addr under way. Its timeout should start only
// then. If addr answers nobody, those that wait fail at once, and can turn to another.
func Dial(ctx context.Context, addr string, dial func() error) error {
	l, err := lines.enter(ctx, addr)
	if err != nil {
		return err
	}
	began := time.Now()
	err = dial()
	switch {
	case err == nil || isRefusal(err) || errors.Is(err, zmtp.ErrUntrusted):
		lines.noteAnswer(l)
		lines.leave(l)
	case ctx.Err() != nil:
		lines.leave(l)
	default:
		lines.noteSilence(l, began, err)
		lines.leaveAfterRest(l)
	}
	return err
}

// IsCrowded reports whether dials wait in line for addr, and it is answering them.
func IsCrowded(addr string) bool {
	lines.mu.Lock()
	defer lines.mu.Unlock()
	l := lines.byName[addr]
	return l != nil && l.members > places && time.Since(l.answered) < time.Second
}

// Poll runs one of the many lookups that wait for a change, at a rate that is bounded for the whole
// process. One that turns out not to ask a GCM does not count. Those that are not urgent have a line
// of their own.
func (g *GCMs) Poll(ctx context.Context, urgent bool, poll func() (asked bool)) error {
	l, err := lines.enter(ctx, g.pollLine(urgent))
	if err != nil {
		return err
	}
	if poll() {
		lines.leaveAfterRest(l)
	} else {
		lines.leave(l)
	}
	return nil
}

func (g *GCMs) pollLine(urgent bool) string { return fmt.Sprint("polls of ", g.addrs, urgent) }

// enter waits for a place, in the order of arrival.
func (s *lineSet) enter(ctx context.Context, name string) (*line, error) {
	s.mu.Lock()
	l := s.byName[name]
	if l == nil {
		l = &line{name: name, taken: make(chan struct{}, places)}
		l.waiting, l.sendAway = context.WithCancelCause(context.Background())
		s.byName[name] = l
	}
	l.members++
	waiting := l.waiting
	s.mu.Unlock()

	select {
	case l.taken <- struct{}{}:
		return l, nil
	default: // so that nobody is sent away from a free place
	}
	select {
	case l.taken <- struct{}{}:
		return l, nil
	case <-waiting.Done():
		s.drop(l)
		return nil, context.Cause(waiting)
	case <-ctx.Done():
		s.drop(l)
		return nil, context.Cause(ctx)
	}
}

func (s *lineSet) leave(l *line) {
	<-l.taken
	s.drop(l)
}

func (s *lineSet) leaveAfterRest(l *line) { time.AfterFunc(rest, func() { s.leave(l) }) }

func (s *lineSet) drop(l *line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.members--; l.members == 0 {
		delete(s.byName, l.name)
	}
}

func (s *lineSet) noteAnswer(l *line) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.answered = time.Now()
}

// noteSilence lets a failed dial stand for those that wait, unless another had an answer meanwhile.
func (s *lineSet) noteSilence(l *line, began time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.answered.Before(began) {
		l.sendAway(fmt.Errorf("a dial just before this one failed: %v", err)) //nolint:errorlint // its deadline was not ours
		l.waiting, l.sendAway = context.WithCancelCause(context.Background())
	}
}
