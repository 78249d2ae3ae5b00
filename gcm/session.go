package gcm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// session is one host's connection. GCM.mu guards what its heartbeats change.
type session struct {
	host       string // its ID
	end        context.CancelCauseFunc
	heartbeats int
	observed   planner.Observed
	figures    map[monitorRun]bsonproto.QueueStats
}

var (
	errReplaced        = errors.New("the host has registered again")
	errNobodyTakesOver = errors.New("the host is shutting down, and without a majority of the GCMs its parts cannot move")
)

// serveHost answers a Register, and then owns the connection until the session ends.
func (g *GCM) serveHost(ctx context.Context, c *zmtp.Conn, request zmtp.Request, r cluster.Register) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s := &session{host: r.ID, end: end, observed: planner.Observed{Version: r.Version, Level: r.Level, Capacity: r.Capacity, Boot: r.Boot}, figures: map[monitorRun]bsonproto.QueueStats{}}
	postponed, err := g.register(ctx, s, r)
	if err != nil {
		if request.Reply(refusal(err)) == nil {
			c.Linger()
		}
		return fmt.Errorf("refused the host %.270q: %w", r.Name, err)
	}
	defer g.update(func() {
		if g.sessions[s.host] == s {
			delete(g.sessions, s.host)
			g.reported.Notify()
		}
	})
	if err := request.Reply(bsonproto.Marshal(bsonproto.Success())); err != nil {
		return err
	}
	g.config.Log.Info("a host has connected", "host", r.Name, "version", r.Version)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return g.sendUpdates(ctx, c, r.Level) })
	both.Go(func() error { return c.Within(ctx, func() error { return g.takeHeartbeats(c, s) }) })
	if postponed != nil {
		both.Go(func() error { return g.registerLater(ctx, postponed) })
	}
	err = both.Wait()
	g.config.Log.Info("a host's session has ended", "host", r.Name, "cause", err)
	return nil
}

// sendUpdates lets the outbox drain before it looks at the state, so a slow host gets fewer updates
// and no backlog.
func (g *GCM) sendUpdates(ctx context.Context, c *zmtp.Conn, hostLevel int) error {
	pulse := func() error { return wire.Send(c, cluster.Update{Pulse: true, Unsure: !g.isCurrent()}) }
	for sent := new(cluster.State); ; {
		current := g.isCurrent()
		next, newer := g.watch()
		if err := level.Admit(next.Level, hostLevel); err != nil {
			return err // The host registered just as the level rose.
		}
		update := cluster.Diff(sent, next)
		update.Unsure = !current
		// A large state can take longer to encode than a host waits for a sign of life.
		// These pulses do not call the host's state current, since it still lacks this update.
		stop := c.StartPulse(cluster.PulseInterval, func() error {
			return wire.Send(c, cluster.Update{Pulse: true, Unsure: true})
		})
		encoded := bsonproto.Marshal(update)
		stop()
		if err := c.Send(encoded); err != nil {
			return err
		}
		sent = next
		if err := c.AwaitPending(ctx, 0); err != nil {
			return err
		}
		if err := zmtp.Pulse(ctx, newer, cluster.PulseInterval, pulse); err != nil {
			return err
		}
	}
}

func (g *GCM) takeHeartbeats(c *zmtp.Conn, s *session) error {
	for first := true; ; first = false {
		var beat cluster.Heartbeat
		c.SetReadDeadline(time.Now().Add(g.timing.silence))
		err := wire.Receive(c, cluster.MaxDocument, &beat)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("silent for %v", g.timing.silence)
		}
		if err != nil {
			return err
		}
		var news bool
		g.update(func() {
			before := s.observed
			s.heartbeats++
			s.keepFigures(g.state, beat)
			s.observed.Applied, s.observed.Load, s.observed.Starts = beat.Applied, beat.Load, beat.Starts
			s.observed.Wishes, s.observed.Retired, s.observed.Leaving = beat.Wishes, beat.Retired, beat.Leaving
			s.observed.Overdue, s.observed.Replicas, s.observed.Orphans = beat.Overdue, beat.Replicas, beat.Orphans
			s.observed.Troubles = map[int64]cluster.Trouble{}
			for _, t := range beat.Troubles {
				s.observed.Troubles[t.Member] = t
			}
			news = first || g.silences[s.host] >= g.timing.lost || s.observed.IsNewsAfter(before)
			g.silences[s.host] = 0
		})
		g.record(beat.Events)
		if news { // a decision looks at every queue
			g.reported.Notify()
		}
		if g.standing().Leader != 0 {
			g.ledAt.Store(int64(time.Since(g.started)))
		} else if beat.Leaving && time.Since(g.started)-time.Duration(g.ledAt.Load()) > g.timing.election {
			return errNobodyTakesOver // a host without sessions stops waiting
		}
	}
}
