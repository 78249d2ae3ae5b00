package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/dispatch"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// durable is the backend that puts a replicated log between publishers and subscribers. It is one
// replica of the Exchange, and serves clients only while it leads. Publishers append to the log
// (durable_publish.go), each subscriber reads it at its own pace (durable_subscribe.go), and groups of
// workers share its messages as jobs (durable_work.go), which an operator can steer (durable_steer.go).
type durable struct {
	*Exchange
	replica     *replica.Replica
	store       *msglog.Store
	dispatchers dispatch.Dispatchers
	callers     calls.Callers
	values      sharedValues
	keys        keyReporter
	// wasFull is the store's Status.Full at the last tick: why it refused messages, or "".
	wasFull string

	pauseMu sync.Mutex
	// paused is a context that is cancelled when the queue stops, and replaced when it starts again.
	paused stage
	// lingering counts the connections that must be given their last frames. None is added once hasEnded is set.
	lingering sync.WaitGroup
	hasEnded  bool
}

func openDurable(x *Exchange) (_ *durable, err error) {
	budget := x.config.Server.Memory()
	d := &durable{Exchange: x, paused: newStage(context.Background())}
	d.paused.enter() // The first update says whether the queue runs.
	d.store, err = msglog.Open(msglog.Config{
		OpenReplica: d.openReplica, Clock: x.config.Clock, Memory: budget, DiskFault: x.config.DiskFault, StartGroup: d.dispatchers.Start,
		OpenSource: d.openSource, OnMoveFailed: d.noteFailedMove, OnHome: x.config.Replica.OnChange,
	})
	d.dispatchers = dispatch.Dispatchers{
		Store: d.store, Clock: x.config.Clock, Memory: budget, Log: x.config.Log, OnOutcome: d.callers.Deliver, FollowFormerHome: d.followFormerHome,
	}
	return d, err
}

func (d *durable) openReplica(machine replica.StateMachine) (_ msglog.Replica, err error) {
	config := *d.config.Replica
	config.StateMachine, config.Memory = machine, d.config.Server.Memory().Pool(memory.FollowerEntries)
	config.OnChange = func() {
		d.reportNow.Notify()
		d.config.Replica.OnChange()
	}
	d.replica, err = replica.Open(config)
	return d.replica, err
}

// run returns when ctx ends, or with the replica's failure.
func (d *durable) run(ctx context.Context) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	helpers.Go(func() {
		select {
		case <-ctx.Done(): // The replica runs on until the last messages are stored.
			d.drainPlain()
			stop()
		case <-running.Done():
		}
	})
	helpers.Go(func() {
		if d.store.AwaitClosed(running) == nil {
			d.config.Replica.OnChange()
		}
	})
	defer d.dispatchers.Wait()
	err := d.store.Run(running)
	d.pauseMu.Lock()
	d.hasEnded = true
	d.pauseMu.Unlock()
	d.lingering.Wait()
	return err
}

func (d *durable) update(desired Desired) {
	if desired.Leader != d.config.Replica.Member {
		d.drainPlain()
	}
	d.values.set(desired.Values)
	d.keys.update(desired.Queue, d.config.ID)
	d.replica.SetMembers(desired.Revision, desired.Members)
	d.replica.PreferLeader(desired.Leader)
	d.store.Configure(msglog.Settings{
		Storage: desired.Storage, Queue: desired.Queue, ID: d.config.ID, Epoch: d.config.Epoch, Level: desired.Level, Sealed: desired.Retiring,
		ReplicasFull: desired.NoRoom, Running: desired.Running, Groups: desired.Groups, Subscribers: desired.Subscribers, Revision: desired.Revision,
	})
	d.pauseMu.Lock()
	defer d.pauseMu.Unlock()
	if !desired.Running {
		d.paused.enter()
	} else if d.paused.reached() {
		d.paused = newStage(context.Background())
	}
}

// tick sums up the load of the keys, and tells the host when the Exchange has become full, or has room again.
func (d *durable) tick(now time.Time) {
	stored := d.store.Status()
	d.keys.tick(stored, now)
	if stored.Full != d.wasFull {
		d.wasFull = stored.Full
		d.config.Replica.OnChange()
	}
}

func (d *durable) status() Status {
	stored := d.store.Status()
	return Status{
		Counters: Counters{
			StoredBytes: stored.Bytes, DelayedMessages: stored.Delayed, ExpiredMessages: stored.Expired, Groups: d.dispatchers.Stats(), Named: stored.Named,
			LastValues:    stored.LastValues,
			RememberedIDs: stored.RememberedIDs, Duplicates: stored.Duplicates,
		},
		Replica: d.replica.Status(), End: stored.End, Positions: stored.Positions, Full: stored.Full, Home: stored.Home,
		member: d.config.Replica.Member, follows: !stored.Leads, storedMessages: stored.Messages,
		StuckMove: d.keys.whyStuck(), keyLoad: d.keys.load(),
	}
}

// serve serves a Go client for as long as this replica leads and the queue runs.
func (d *durable) serve(c *zmtp.Conn, hello wire.Hello) error {
	switch hello.Service { // A stopped queue has messages too.
	case wire.Measure:
		return d.serveMeasure(c, hello)
	case wire.Export:
		return d.serveExport(c)
	case wire.Handover:
		return d.serveHandover(c, hello)
	case wire.Unfinished:
		return d.serveUnfinished(c, hello)
	}
	d.pauseMu.Lock()
	paused := d.paused
	d.pauseMu.Unlock()
	if paused.reached() {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "the queue is stopped")
	}
	leaderCtx, leads := d.store.LeadershipContext()
	if !leads {
		return d.redirect(c)
	}
	// As a child of paused, ctx has ended by the time that a stop of the queue is reported as done.
	ctx, cancel := context.WithCancel(paused)
	defer cancel()
	defer context.AfterFunc(leaderCtx, cancel)()
	switch hello.Service {
	case wire.Work:
		if hello.Action != "" {
			return c.RunOrClose(ctx, func() error { return d.serveDetached(ctx, c, hello) })
		}
		return d.serveWorker(ctx, c, hello)
	case wire.Results:
		return d.runThenLinger(ctx, c, func() error { return d.serveCaller(c, hello, &d.callers) })
	}
	return c.RunOrClose(ctx, func() error {
		switch hello.Service {
		case wire.Publish:
			return d.servePublisher(ctx, c, hello)
		case wire.Name:
			return d.serveNames(ctx, c, hello)
		case wire.Last:
			return d.serveLast(ctx, c, hello)
		case wire.Dead:
			return d.serveSteering(ctx, c, hello)
		default:
			return d.serveSubscriber(ctx, c, hello)
		}
	})
}

// runThenLinger calls serve, whose reads fail once ctx has ended. It then lets the client read all that was
// written, since a job that a worker never got would lose an attempt, and a result would be lost.
func (d *durable) runThenLinger(ctx context.Context, c *zmtp.Conn, serve func() error) error {
	d.pauseMu.Lock()
	if d.hasEnded {
		d.pauseMu.Unlock()
		return nil
	}
	d.lingering.Add(1)
	d.pauseMu.Unlock()
	defer d.lingering.Done()
	defer c.Linger()
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		c.SetReadDeadline(time.Now())
		close(interrupted)
	})
	err := serve()
	if stop() {
		return err
	}
	<-interrupted
	c.SetReadDeadline(time.Time{})
	return context.Cause(ctx)
}

// serveMeasure tells a GCM where the log ends, and how many messages the limits in hello would delete.
func (d *durable) serveMeasure(c *zmtp.Conn, hello wire.Hello) error {
	end, excess, err := d.store.Measure(d.stopped, *cmp.Or(hello.Limits, new(bsonproto.Storage)))
	if errors.Is(err, msglog.ErrNotLeader) {
		return d.redirect(c)
	}
	if err != nil {
		return d.refuseUnavailable(c, err)
	}
	defer c.Linger()
	return wire.Accept(c, wire.Welcome{Offset: end, Excess: excess, Delayed: d.store.Status().Delayed})
}

// redirect refuses a client, and names the leader if that is known.
func (d *durable) redirect(c *zmtp.Conn) error {
	status := d.replica.Status()
	refusal := bsonproto.Failf(bsonproto.ReasonUnavailable, "Exchange %d has no leader: it needs a majority of its replicas", d.config.ID)
	if status.Leader != 0 {
		refusal.Comment = fmt.Sprintf("Exchange %d is led by %s", d.config.ID, status.LeaderAddress)
	}
	defer c.Linger()
	return wire.Send(c, wire.Welcome{Reply: refusal.Reply(), Leader: status.LeaderAddress})
}

func (d *durable) refuseUnavailable(c *zmtp.Conn, err error) error {
	return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d: %v", d.config.ID, err)
}

// Verify reads all of the replica's files, and has what is damaged repaired. It calls pace with the
// bytes of each step, and ends if that fails. The Exchange must be durable.
func (x *Exchange) Verify(ctx context.Context, pace func(bytes int64) error) (replica.Findings, error) {
	return x.backend.(*durable).replica.Verify(ctx, pace)
}

// FreeSpace deletes all that retention allows, for a full disk. The Exchange must be durable.
func (x *Exchange) FreeSpace() error { return x.backend.(*durable).store.FreeSpace() }

// Salvage makes what can be read of a stopped replica the only replica of a new Raft group.
func Salvage(config replica.Config, pace func(bytes int64) error) error {
	return msglog.Salvage(config, pace)
}
