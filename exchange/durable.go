package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// A durable Exchange puts a log between its publishers and its subscribers. Its router only counts
// them: publishers append (this file), and each subscriber reads at its own pace (replay.go).

func (x *Exchange) openReplica() (err error) {
	member := *x.config.Replica
	member.Changed = func() {
		x.news.Notify()
		x.config.Replica.Changed()
	}
	x.paused.enter() // until the first update
	x.store, err = stored.Open(member, x.config.DiskFault, x.config.Server.Memory(), x.config.Clock)
	return err
}

func (x *Exchange) updateReplica(d Desired) {
	x.workers.share(d.Values)
	x.store.SetMembers(d.Revision, d.Members)
	x.store.Prefer(d.Leader)
	x.store.Configure(stored.Settings{
		Level: d.Level, Epoch: x.config.Epoch, Storage: d.Storage, Sealed: d.Retiring, NoRoom: d.NoRoom, Groups: d.Groups, Revision: d.Revision,
	})
	x.mu.Lock()
	defer x.mu.Unlock()
	if !d.Running {
		x.paused.enter()
	} else if x.paused.reached() {
		x.paused = newStage()
	}
}

// runReplica returns when ctx ends, or with the replica's failure.
func (x *Exchange) runReplica(ctx context.Context) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() {
		if x.store.AwaitClosed(ctx) == nil {
			x.config.Replica.Changed()
		}
	})
	return x.store.Run(ctx)
}

// serveDurable serves a Go client for as long as this replica leads and the queue runs.
func (x *Exchange) serveDurable(c *zmtp.Conn, hello wire.Hello) error {
	if hello.Service == wire.Measure { // A stopped queue has messages too.
		return x.serveMeasure(c, hello)
	}
	x.mu.Lock()
	paused := x.paused
	x.mu.Unlock()
	if paused.reached() {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "the queue is stopped")
	}
	term, leads := x.store.Term()
	if !leads {
		return x.redirect(c)
	}
	ctx, cancel := context.WithCancel(paused) // It has ended by the time that a stop is reported as done.
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	return c.Within(ctx, func() error {
		switch hello.Service {
		case wire.Publish:
			return x.serveDurablePublisher(ctx, c, hello)
		case wire.Work, wire.Dead:
			return x.serveGroup(ctx, c, hello)
		case wire.Results:
			return x.serveCaller(c, hello)
		default:
			return x.serveDurableSubscriber(ctx, c, hello)
		}
	})
}

func (x *Exchange) serveMeasure(c *zmtp.Conn, hello wire.Hello) error {
	end, excess, err := x.store.Measure(x.stopped, *cmp.Or(hello.Limits, new(bsonproto.Storage)))
	if errors.Is(err, stored.ErrNotLeader) {
		return x.redirect(c)
	}
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d: %v", x.config.ID, err)
	}
	defer c.Linger()
	return wire.Accept(c, wire.Welcome{Offset: end, Excess: excess})
}

func (x *Exchange) redirect(c *zmtp.Conn) error {
	status := x.store.Status()
	refusal := bsonproto.Failf(bsonproto.ReasonUnavailable, "Exchange %d has no leader: it needs a majority of its replicas", x.config.ID)
	if status.Leader != 0 {
		refusal.Comment = fmt.Sprintf("Exchange %d is led by %s", x.config.ID, status.LeaderAddress)
	}
	defer c.Linger()
	return wire.Send(c, wire.Welcome{Reply: refusal.Reply(), Leader: status.LeaderAddress})
}

func (x *Exchange) serveDurablePublisher(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	id, err := publisherID(c, hello)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	var welcomed sync.Mutex // keeps a pulse from overtaking the welcome
	welcomed.Lock()
	session, err := x.store.Join(id, hello, func(next, offset int64) {
		if welcomed.TryLock() {
			defer welcomed.Unlock()
			if c.Pending() < maxUnreadConfirms { // each confirm covers all before it
				_ = wire.Write(c, wire.Header{Kind: wire.Confirm, Seq: next, Offset: offset}, nil) // the read fails too
			}
		}
	})
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d: %v", x.config.ID, err)
	}
	defer session.Leave()
	err = wire.Accept(c, wire.Welcome{Known: session.Known, MaxPayload: x.router.maxPayload})
	welcomed.Unlock()
	if err != nil {
		return err
	}
	p := &publisher{name: hello.Client}
	x.router.join(p)
	defer x.router.leave(p, false)

	checker := collector{maxPayload: x.router.maxPayload}
	err = x.takeBatches(c, func(h wire.Header, body []byte) error {
		err := x.decoded(h, body, func(body []byte) error {
			taken, err := checker.collectBatch(h, body)
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			fresh, err := session.Append(ctx, h, body, taken.bytes)
			if fresh {
				x.router.countIn(p, taken)
			}
			return err
		})
		if errors.Is(err, stored.ErrFull) {
			defer c.Linger()
			return errors.Join(err, wire.Write(c, wire.Header{Kind: wire.Refusal, Seq: h.Seq, Offset: session.Stored(), Count: 1}, []byte(err.Error())))
		}
		return err
	})
	if errors.Is(err, stored.ErrNotLeader) {
		return nil
	}
	return err
}

// storePlain is forward for a durable Exchange.
func (p *plainPublisher) storePlain(ctx context.Context, chunk []byte) (int, error) {
	checker := collector{maxPayload: p.x.router.maxPayload}
	taken := checker.collect(chunk)
	if err := p.x.store.AppendPlain(ctx, chunk[:taken.end], taken.messages, taken.bytes); err != nil {
		p.x.config.Log.Warn("a plain publisher's messages could not be stored", "peer", p.conn.RemoteAddr(), "messages", taken.messages)
		return 0, err
	}
	p.x.router.countIn(&p.publisher, taken.tally)
	return taken.end, nil
}
