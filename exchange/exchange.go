// Package exchange is the data path: it takes messages from publishers, and hands each to the
// subscribers whose prefixes match its key.
//
// A publisher's goroutine does all the work for its messages. It reads a chunk (plain.go,
// native.go), finds the runs of bytes that each subscriber wants (collect.go), and makes one write
// to each (router.go, subscriber.go). Nothing is allocated, locked or timed per message.
package exchange

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/address"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/internal/wake"
	"github.com/roq-go/roq/internal/wire"
	"github.com/roq-go/roq/internal/zmtp"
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
	QueueID string
	ID      int
	Epoch   int64
	// Listen is the address of the plain ports, and Ports the first of them, or 0 for none.
	Listen string
	Ports  int
	// WarmUp is the longest that publishers are held back at the start. See [Exchange.Open].
	WarmUp time.Duration
	// DropWhenSlow makes a subscriber with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	// Report is called, from one goroutine, with the figures for the queue's Monitor.
	Report func(cluster.Report)
	// Hurry ends when the process can wait no longer for a stopping Exchange's subscribers.
	Hurry  context.Context
	Server *zmtp.Server
	Log    *slog.Logger
}

// Exchange is one run of an Exchange.
type Exchange struct {
	config Config
	ports  zmtp.Listeners
	router *router
	news   wake.Bell

	malformed, paced atomic.Int64

	// The stages of a run, in order. Each is entered by cancelling it.
	opened, retiring, stopping, stopped stage

	mu       sync.Mutex // orders the arrival of sessions before the wait for them
	sessions sync.WaitGroup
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

// New binds the plain ports. The caller must call Run.
func New(config Config) (*Exchange, error) {
	x := &Exchange{config: config, news: wake.NewBell(), opened: newStage(), retiring: newStage(), stopping: newStage(), stopped: newStage()}
	x.router = newRouter(config.Server.Limits().Message, x.news)
	if config.WarmUp == 0 {
		x.opened.enter()
	}
	if config.Ports == 0 {
		return x, nil
	}
	at := func(port int) string { return address.Join(config.Listen, config.Ports+port) }
	var err error
	x.ports, err = config.Server.ListenAll(map[string]zmtp.Service{
		at(cluster.FrontPort): {Name: "Exchange front", Peers: zmtp.Publishers, Serve: x.servePlainPublisher},
		at(cluster.BackPort):  {Name: "Exchange back", Peers: zmtp.Subscribers, Serve: x.servePlainSubscriber},
		at(cluster.LeavePort): config.Server.Answering("Exchange leave", x.answerLeave, refuseLeave, refuseLeave(nil)),
	})
	if err != nil {
		return nil, err
	}
	x.ports.Start()
	return x, nil
}

// Run reports until ctx ends or the Exchange has retired. It then stops taking messages, delivers those it has, and
// closes every connection.
func (x *Exchange) Run(ctx context.Context) {
	defer time.AfterFunc(x.config.WarmUp, x.Open).Stop()
	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporter.Go(func() { x.report(x.stopped) })
	x.awaitRetirement(ctx)

	x.StopAccepting()
	publishersDone, cancel := context.WithTimeout(context.Background(), publisherGrace)
	defer cancel()
	x.router.awaitNoPublishers(publishersDone)
	x.router.end()
	subscribersDone, cancel := context.WithTimeout(cmp.Or(x.config.Hurry, context.Background()), subscriberGrace)
	defer cancel()
	x.router.awaitSubscribers(subscribersDone)

	x.mu.Lock()
	x.stopped.enter()
	x.mu.Unlock()
	x.ports.Close()
	x.sessions.Wait()
}

// Retire makes Run end once the publishers have left, or have had long enough to.
func (x *Exchange) Retire() { x.retiring.enter() }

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

// Open ends the warm-up, because the queue's subscribers have attached.
func (x *Exchange) Open() {
	x.opened.enter()
	x.news.Ring()
}

// Refresh asks for a report now, for a Monitor that may have missed the last.
func (x *Exchange) Refresh() { x.news.Ring() }

// StopAccepting frees the plain ports at once, and turns publishers away. Run does the rest.
func (x *Exchange) StopAccepting() {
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
		if hello.Service == wire.Publish {
			return x.serveGoPublisher(c, hello)
		}
		return x.serveGoSubscriber(c, hello)
	})
}

func (x *Exchange) refuseStopping(c *zmtp.Conn) error {
	return wire.Refuse(c, bsonproto.ReasonUnavailable, "XChange %d is stopping", x.config.ID)
}
