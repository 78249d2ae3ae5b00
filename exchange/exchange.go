// Package exchange is the data path: it takes messages from publishers, and hands each to the
// subscribers whose prefixes match its key.
//
// A publisher's goroutine does all the work for its messages. It reads a chunk (plain.go,
// gopublisher.go), finds the runs of bytes that each subscriber wants (collect.go), and makes one write
// to each (router.go, subscriber.go). Nothing is allocated, locked or timed per message.
package exchange

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/stored"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	// lateArrivals lets publishers connect that were sent here just before the Exchange retired.
	lateArrivals = 250 * time.Millisecond
	// retireDeadline is how long a retiring Exchange forwards for publishers that do not move.
	retireDeadline = 15 * time.Second
	// publisherGrace is how long a stopping Exchange reads what plain publishers had already sent.
	publisherGrace = time.Second
	// subscriberGrace is how long it then waits for subscribers that still read, and lastStall for
	// those that do not.
	subscriberGrace = 5 * time.Minute
	lastStall       = 10 * time.Second
)

// Config describes one run of an Exchange.
type Config struct {
	// Queue is the name that rights are checked for.
	Queue   string
	QueueID string
	ID      int
	Epoch   int64
	// Listen is the address of the plain ports, and Ports the first of them, or 0 for none.
	Listen string
	Ports  int
	// WarmUp holds publishers back until it ends, so that subscribers can attach first. It may be nil.
	WarmUp context.Context
	// DropWhenSlow makes a subscriber with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	// Report is called, from one goroutine, with the figures for the queue's Monitor.
	Report func(cluster.Report)
	// Replica, without its Machine, makes this a member of a durable Exchange. Ports is then left to
	// [Exchange.Bind].
	Replica *replica.Config
	// DiskFault says why the disk should take no more messages, or returns nil. It must be cheap.
	DiskFault func() error
	// Hurry ends when the process can wait no longer for a stopping Exchange's subscribers.
	Hurry context.Context
	// Clock stamps what is stored.
	Clock  clock.Wall
	Server *server.Server
	Log    *slog.Logger
}

// Exchange is one run of an Exchange.
type Exchange struct {
	config Config
	store  *stored.Store // nil for a transient queue
	router *router
	news   notify.Signal

	binding sync.Mutex
	ports   server.Listeners
	// draining is entered when the present ports are about to close, and drained is set by drainPlain.
	draining stage
	drained  bool
	// hadPlain says that a plain publisher has come since the last drain.
	hadPlain atomic.Bool

	workers workers

	malformed, paced atomic.Int64
	// level is the cluster's.
	level atomic.Int64

	// The stages of a run, in order. Each is entered by cancelling it.
	opened, retiring, stopping, stopped stage

	mu       sync.Mutex // orders the arrival of sessions before the wait for them
	sessions sync.WaitGroup
	// paused is entered while a durable queue is stopped, and replaced when it starts.
	paused stage
}

type stage struct {
	context.Context
	enter context.CancelFunc
}

func newStage() stage {
	ctx, cancel := context.WithCancel(context.Background())
	return stage{ctx, cancel}
}

func (s stage) reached() bool { return s.Err() != nil }

// New binds the plain ports, and opens a durable Exchange's log. The caller must call Run.
func New(config Config) (_ *Exchange, err error) {
	x := &Exchange{
		config: config, news: notify.NewSignal(),
		opened: newStage(), retiring: newStage(), stopping: newStage(), stopped: newStage(), paused: newStage(),
	}
	x.router = newRouter(config.Server.Limits().Message, x.news)
	if config.WarmUp == nil {
		x.opened.enter()
	}
	if config.Replica != nil {
		err = x.openReplica()
	} else {
		err = x.Bind(config.Ports)
	}
	if err != nil {
		return nil, err
	}
	return x, nil
}

// Bind closes the plain ports, and opens the block that starts at ports, unless that is 0. A durable
// Exchange has them only on the replica that should lead.
func (x *Exchange) Bind(ports int) (err error) {
	x.drainPlain()
	x.binding.Lock()
	defer x.binding.Unlock()
	x.ports.Close()
	if x.ports = nil; ports == 0 || x.stopping.reached() {
		return nil
	}
	draining, enter := context.WithCancel(x.stopping)
	x.draining, x.drained = stage{draining, enter}, false
	serveFront := func(ctx context.Context, c *zmtp.Conn) error { return x.servePlainPublisher(ctx, draining, c) }
	at := func(port int) string { return address.Join(x.config.Listen, ports+port) }
	queue := x.config.Queue
	leave := x.config.Server.Answering("Exchange leave", x.answerLeave, refuseLeave, refuseLeave(nil))
	leave.Need, leave.Queue = auth.Publish, queue
	x.ports, err = x.config.Server.ListenAll(map[string]server.Service{
		at(cluster.FrontPort): {Name: "Exchange front", Peers: zmtp.Publishers, Need: auth.Publish, Queue: queue, Serve: serveFront},
		at(cluster.BackPort):  {Name: "Exchange back", Peers: zmtp.Subscribers, Need: auth.Subscribe, Queue: queue, Serve: x.servePlainSubscriber},
		at(cluster.LeavePort): leave,
	})
	x.ports.Start()
	return err
}

// Run serves until ctx ends, a transient Exchange has retired, or a replica fails, which is the only
// error. It then closes every connection.
func (x *Exchange) Run(ctx context.Context) (err error) {
	if x.config.WarmUp != nil {
		defer context.AfterFunc(x.config.WarmUp, x.open)()
	}
	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporter.Go(func() { x.report(x.stopped) })
	if x.store != nil {
		running, cancel := x.afterDrain(ctx)
		err = x.runReplica(running)
		cancel()
	} else {
		x.awaitRetirement(ctx)
		x.deliverTheRest()
	}
	x.StopAccepting()
	x.mu.Lock()
	x.stopped.enter()
	x.mu.Unlock()
	err = errors.Join(err, x.Bind(0))
	x.sessions.Wait()
	return err
}

func (x *Exchange) deliverTheRest() {
	x.StopAccepting()
	x.drainPlain()
	publishersDone, cancel := context.WithTimeout(context.Background(), publisherGrace)
	defer cancel()
	x.router.awaitNoPublishers(publishersDone)
	x.router.end()
	subscribersDone, cancel := context.WithTimeout(cmp.Or(x.config.Hurry, context.Background()), subscriberGrace)
	defer cancel()
	x.router.awaitSubscribers(subscribersDone)
}

// Update tells the Exchange what is asked of it. It answers with a report, for a Monitor that may
// have missed the last.
func (x *Exchange) Update(desired Desired) {
	x.level.Store(int64(desired.Level))
	if x.store != nil {
		if desired.Leader != x.config.Replica.Member {
			x.drainPlain()
		}
		x.updateReplica(desired)
	} else if desired.Retiring {
		x.retiring.enter()
	}
	x.news.Notify()
}

// awaitRetirement returns once a retiring Exchange's publishers have left, or have had long enough to.
func (x *Exchange) awaitRetirement(ctx context.Context) {
	select {
	case <-x.retiring.Done():
	case <-ctx.Done():
		return
	}
	ctx, cancel := context.WithTimeout(ctx, retireDeadline)
	defer cancel()
	select {
	case <-time.After(lateArrivals):
	case <-ctx.Done():
	}
	x.router.awaitNoPublishers(ctx)
}

func (x *Exchange) open() {
	x.opened.enter()
	x.news.Notify()
}

// StopAccepting frees the plain ports at once, and turns publishers away. Run does the rest.
func (x *Exchange) StopAccepting() {
	x.binding.Lock()
	defer x.binding.Unlock()
	x.ports.StopAccepting()
	x.stopping.enter()
}

// Serve takes over a connection to the host's own port, and returns when it is done with.
func (x *Exchange) Serve(c *zmtp.Conn, hello wire.Hello) error {
	x.mu.Lock()
	if x.stopped.reached() {
		x.mu.Unlock()
		return x.refuseStopping(c)
	}
	x.sessions.Add(1)
	x.mu.Unlock()
	defer x.sessions.Done()

	return c.Within(x.stopped, func() error {
		switch {
		case x.store != nil:
			return x.serveDurable(c, hello)
		case hello.Service == wire.Publish:
			return x.serveGoPublisher(c, hello)
		case hello.Service == wire.Subscribe:
			return x.serveGoSubscriber(c, hello)
		default:
			return wire.Refuse(c, bsonproto.ReasonInvalid, "the queue is transient, and work needs one created with --durable")
		}
	})
}

func (x *Exchange) refuseStopping(c *zmtp.Conn) error {
	return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d is stopping", x.config.ID)
}
