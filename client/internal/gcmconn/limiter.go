package gcmconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// slots is how many attempts a limiter lets run at one time.
	slots = 32
	// cooldown is how long a slot stays taken after an attempt that is likely to be repeated.
	cooldown = 100 * time.Millisecond
)

// limiters are those in use, by name. They serve the whole process, since its clients share the
// processors and the servers.
var (
	limitersMu sync.Mutex // also guards each limiter's fields
	limiters   = map[string]*limiter{}
)

// limiter keeps many callers from doing the same thing all at once, when each would time out on work
// that is half done, and begin again.
type limiter struct {
	name  string
	taken chan struct{}
	// callers counts those that have a slot or wait for one.
	callers int
	// answered is when a dial last got an answer.
	answered time.Time
	// waiting is cancelled, by failWaiters, to fail all that wait for a slot.
	waiting     context.Context
	failWaiters context.CancelCauseFunc
}

// Dial runs dial when the process has few others to addr under way. Its timeout should start only
// then. If addr answers nobody, those that wait fail at once, and can turn to another.
func Dial(ctx context.Context, addr string, dial func() error) error {
	l, err := acquire(ctx, addr)
	if err != nil {
		return err
	}
	began := time.Now()
	err = dial()
	answered := isAnswer(err) || errors.Is(err, zmtp.ErrUntrusted)
	silent := !answered && ctx.Err() == nil
	if answered || silent {
		l.noteDial(began, answered, err)
	}
	l.release(silent)
	return err
}

// IsBacklogged reports whether dials to addr wait for a slot, although addr is answering.
func IsBacklogged(addr string) bool {
	limitersMu.Lock()
	defer limitersMu.Unlock()
	l := limiters[addr]
	return l != nil && l.callers > slots && time.Since(l.answered) < time.Second
}

// Poll runs one of the many lookups that wait for a change, at a rate that is bounded for the whole
// process. One that turns out not to ask a GCM does not count. Those that are not urgent have a
// limiter of their own.
func (g *GCMs) Poll(ctx context.Context, urgent bool, poll func() (asked bool)) error {
	l, err := acquire(ctx, g.pollLimiter(urgent))
	if err != nil {
		return err
	}
	l.release(poll())
	return nil
}

func (g *GCMs) pollLimiter(urgent bool) string { return fmt.Sprint("polls of ", g.addrs, urgent) }

// acquire waits for a slot of the limiter with this name, in the order of arrival.
func acquire(ctx context.Context, name string) (*limiter, error) {
	limitersMu.Lock()
	l := limiters[name]
	if l == nil {
		l = &limiter{name: name, taken: make(chan struct{}, slots)}
		l.waiting, l.failWaiters = context.WithCancelCause(context.Background())
		limiters[name] = l
	}
	l.callers++
	waiting := l.waiting
	limitersMu.Unlock()

	select { // A free slot comes first, so that nobody fails who need not wait.
	case l.taken <- struct{}{}:
		return l, nil
	default:
	}
	select {
	case l.taken <- struct{}{}:
		return l, nil
	case <-waiting.Done():
	case <-ctx.Done():
	}
	l.removeCaller()
	return nil, cmp.Or(context.Cause(ctx), context.Cause(waiting))
}

// release frees a slot, at once or after the cooldown.
func (l *limiter) release(coolDown bool) {
	if coolDown {
		time.AfterFunc(cooldown, func() { l.release(false) })
		return
	}
	<-l.taken
	l.removeCaller()
}

func (l *limiter) removeCaller() {
	limitersMu.Lock()
	defer limitersMu.Unlock()
	l.callers--
	if l.callers == 0 {
		delete(limiters, l.name)
	}
}

// noteDial records how a dial has ended. One without an answer fails the waiting dials, unless another
// had an answer meanwhile.
func (l *limiter) noteDial(began time.Time, answered bool, err error) {
	limitersMu.Lock()
	defer limitersMu.Unlock()
	if answered {
		l.answered = time.Now()
	} else if l.answered.Before(began) {
		l.failWaiters(fmt.Errorf("a dial just before this one failed: %v", err)) //nolint:errorlint // Its deadline is not the waiters' own.
		l.waiting, l.failWaiters = context.WithCancelCause(context.Background())
	}
}
