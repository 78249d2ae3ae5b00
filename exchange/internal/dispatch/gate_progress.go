package dispatch

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// noMoreRounds is the last round of a dispatcher whose scheduler has gone.
const noMoreRounds = math.MaxInt64

var errNotPaused = errors.New("the group is ordered and has several Exchanges, so it must be paused for this")

// ReportProgress calls send with the group's progress, and again after each change of it, until that fails or ctx ends.
func (d *Dispatcher) ReportProgress(ctx context.Context, query wire.ProgressQuery, send func(Progress) error) error {
	// A leader that was replaced without knowing it would lack the last messages, and any rewind since.
	if err := d.all.Store.Flush(ctx); err != nil {
		return err
	}
	end, _ := d.all.Store.End()
	sent := Progress{Scanned: -1}
	// While one key is held, the rounds of the other keys' jobs are looked at less and less often.
	for idle := (backoff.Backoff{Min: time.Millisecond, Max: 20 * time.Millisecond}); ; {
		if sent.Scanned < query.Last { // A cursor that has only passed other groups' messages is not recorded at once.
			if err := d.Commit(); err != nil {
				return err
			}
		}
		began := time.Now()
		p, round := d.progress(query, end)
		took := time.Since(began)
		if p.Scanned != sent.Scanned || !slices.Equal(p.Heads, sent.Heads) {
			if err := send(p); err != nil {
				return err
			}
			sent = p
			idle.Reset()
		}
		if err := clock.Sleep(ctx, max(idle.Next(), restFactor*took)); err != nil {
			return err
		}
		if err := d.awaitRoundAfter(ctx, round); err != nil {
			return err
		}
	}
}

// progress answers a query, given an end that the log had after the query's handovers. It also returns the last settled round.
func (d *Dispatcher) progress(query wire.ProgressQuery, end int64) (p Progress, round int64) {
	round = noMoreRounds
	d.inspect(func(s *jobs.Scheduler, _ int64) {
		round = d.rounds.settled
		scanned, heads := s.Unfinished(query.Last)
		if scanned >= end { // After a salvage, the log may end before the query's offsets.
			scanned = query.Last
		}
		if scanned < query.First { // No job could run for knowing these heads.
			return
		}
		p.Scanned = min(scanned, query.Last)
		for key, offset := range heads {
			if offset <= p.Scanned && query.Keys.Contains(key.Point()) {
				p.Heads = append(p.Heads, wire.Head{Key: key, Offset: offset})
			}
		}
	})
	slices.SortFunc(p.Heads, func(a, b wire.Head) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Offset, b.Offset)) })
	p.Heads = slices.CompactFunc(p.Heads, func(a, b wire.Head) bool { return a.Key == b.Key })
	return p, round
}

// awaitRoundAfter waits until a later round is settled. One follows each change to the scheduler.
func (d *Dispatcher) awaitRoundAfter(ctx context.Context, round int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rounds.ended.Until(ctx, &d.mu, func() bool { return d.rounds.settled > round })
}

// AwaitIdle returns nil once no job of a paused group runs here that could overlap with an earlier one which is about to
// run again at its key's former home.
func (d *Dispatcher) AwaitIdle(ctx context.Context) error {
	for {
		idle, round := false, int64(noMoreRounds)
		d.inspect(func(s *jobs.Scheduler, _ int64) {
			idle, round = len(d.settings.KeyFences) == 0 || s.InFlight() == 0, d.rounds.settled
		})
		if idle {
			return d.Commit()
		}
		if !d.Settings().Paused {
			return errNotPaused
		}
		if err := d.awaitRoundAfter(ctx, round); err != nil {
			return err
		}
	}
}

// CheckMayRepeat fails if an action could make a key's earlier jobs run here beside its later ones at another Exchange.
func (d *Dispatcher) CheckMayRepeat(action wire.Action) error {
	if settings := d.Settings(); action.NeedsPause(settings.Queue, settings.Group) && !settings.Paused {
		return errNotPaused
	}
	return nil
}
