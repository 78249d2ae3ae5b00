// Package exchange is the data path: it takes messages from publishers, and hands each to the
// subscribers whose prefixes match its key. Nothing is allocated, locked or timed per message.
//
// An Exchange is transient (transient*.go) or durable (durable*.go); each is a [backend]. The other
// files are common to both: they accept connections, read batches from Go publishers (batches.go) and
// messages from plain ZeroMQ sockets (plain.go), and find each subscriber's messages (collect.go).
package exchange

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Config describes one run of an Exchange.
type Config struct {
	// Queue is the name that rights are checked for.
	Queue   string
	QueueID string
	ID      int
	Epoch   int64
	// Listen is the address of the plain ports, which stock ZeroMQ sockets use, and Ports is the first
	// of them, or 0 for none.
	Listen string
	Ports  int
	// WarmUp holds publishers back until it ends, so that subscribers can attach first. It may be nil.
	WarmUp context.Context
	// DropWhenSlow makes a subscriber with a full buffer lose messages, and not slow the publishers.
	DropWhenSlow bool
	// Report is called, from one goroutine, with the figures for the queue's Monitor.
	Report func(cluster.Report)
	// If Replica is set, the Exchange is durable and this is one of its replicas. Leave its StateMachine
	// nil. Ports is then ignored: call [Exchange.Bind].
	Replica *replica.Config
	// DiskFault says why the disk should take no more messages, or returns nil. It must be cheap.
	DiskFault func() error
	// Open connects to a host as this one. The Exchanges of a keyed queue reach each other with it.
	Open func(ctx context.Context, host string, hello wire.Hello) (*zmtp.Conn, wire.Welcome, error)
	// Hurry ends when the process can wait no longer for a stopping Exchange's subscribers.
	Hurry context.Context
	// Clock stamps what is stored, and tells its age.
	Clock  clock.Wall
	Server *server.Server
	Log    *slog.Logger
}

// backend is all that differs between a transient and a durable Exchange.
type backend interface {
	// run returns when ctx has ended and the backend has stopped, or when it ends by itself.
	run(ctx context.Context) error
	update(Desired)
	// tick is called once a second, or less often while the Exchange is idle.
	tick(now time.Time)
	// status returns the backend's part of the Status.
	status() Status

	// serve serves a connection of the Go client.
	serve(*zmtp.Conn, wire.Hello) error
	servePlainSubscriber(context.Context, *zmtp.Conn) error
	// publishPlain takes the valid messages at the start of chunk, and returns their size.
	publishPlain(ctx context.Context, p *publisher, chunk []byte) (int, error)
	// flushPlain waits briefly until what publishPlain has taken is as safe as the backend can make it.
	flushPlain()
}

// Exchange is a transient Exchange, or one replica of a durable one, from its start to its stop.
type Exchange struct {
	config     Config
	maxPayload int
	backend    backend
	clients    *clients
	plain      plainPorts
	// reportNow asks for a report to the Monitor.
	reportNow notify.Signal
	// visitors counts the Go clients' connections of all kinds, and visited is notified at each new one.
	visitors atomic.Int64
	visited  notify.Signal
	// malformed counts discarded messages, and paced the nanoseconds for which publishers were held back.
	malformed, paced atomic.Int64

	// The stages of a run, in order.
	opened, stopping, stopped stage

	mu          sync.Mutex // keeps a connection from being served after stopped is entered
	connections sync.WaitGroup
}

// stage is a point in a life cycle, as a context that ends when that point is reached.
type stage struct {
	context.Context
	enter context.CancelFunc
}

func newStage(parent context.Context) stage {
	ctx, cancel := context.WithCancel(parent)
	return stage{ctx, cancel}
}

func (s stage) reached() bool { return s.Err() != nil }

// New binds a transient Exchange's plain ports, or opens a durable one's log. The caller must call Run.
func New(config Config) (_ *Exchange, err error) {
	never := context.Background()
	x := &Exchange{
		config: config, maxPayload: config.Server.Limits().Message, reportNow: notify.NewSignal(), visited: notify.NewSignal(),
		opened: newStage(never), stopping: newStage(never), stopped: newStage(never),
	}
	x.clients = &clients{
		changed: x.reportNow, sampledAt: time.Now(), publishers: map[*publisher]struct{}{}, subscribers: map[*subscriber]struct{}{},
	}
	if config.WarmUp == nil {
		x.opened.enter()
	}
	if config.Replica != nil {
		x.backend, err = openDurable(x)
	} else {
		x.backend = newTransient(x)
		err = x.Bind(config.Ports)
	}
	if err != nil {
		return nil, err
	}
	return x, nil
}

// Run serves until ctx ends, a transient Exchange has retired, or a replica fails, which is the only
// error. It then closes every connection.
func (x *Exchange) Run(ctx context.Context) error {
	if x.config.WarmUp != nil {
		defer context.AfterFunc(x.config.WarmUp, func() {
			x.opened.enter()
			x.reportNow.Notify()
		})()
	}
	var reporter sync.WaitGroup
	defer reporter.Wait()
	reporter.Go(func() { x.report(x.stopped) })
	err := x.backend.run(ctx)
	x.StopAccepting()
	x.mu.Lock()
	x.stopped.enter()
	x.mu.Unlock()
	err = errors.Join(err, x.Bind(0))
	x.connections.Wait()
	return err
}

// Desired is what the cluster's state asks of an Exchange. A transient one uses only Level and Retiring.
type Desired struct {
	// Level is the cluster's level. The Exchange stores and sends nothing that needs a higher one.
	Level int
	// Retiring makes a transient Exchange end once its publishers have left, and seals a durable one.
	Retiring bool
	// Running is false for a stopped queue, whose replicas keep their log and serve no client.
	Running  bool
	Revision int64
	Members  []replica.Member
	// Leader is the member that should lead.
	Leader      uint64
	Storage     bsonproto.Storage
	Groups      []bsonproto.Group
	Subscribers []bsonproto.NamedSubscriber
	Values      wire.SharedValues
	// Queue describes a keyed queue, and is zero for any other.
	Queue bsonproto.Queue
	// NoRoom says why the other replicas can take no more, or is nil.
	NoRoom error
}

// Update tells the Exchange what is asked of it. It answers with a report, for a Monitor that may
// have missed the last.
func (x *Exchange) Update(desired Desired) {
	x.backend.update(desired)
	x.reportNow.Notify()
}

// Serve serves a Go client's connection to the host's own port, until that connection ends.
func (x *Exchange) Serve(c *zmtp.Conn, hello wire.Hello) error {
	x.mu.Lock()
	if x.stopped.reached() {
		x.mu.Unlock()
		return x.refuseStopping(c)
	}
	x.connections.Add(1)
	x.mu.Unlock()
	defer x.connections.Done()
	x.visitors.Add(1)
	defer x.visitors.Add(-1)
	x.visited.Notify()
	return c.RunOrClose(x.stopped, func() error { return x.backend.serve(c, hello) })
}

func (x *Exchange) refuseStopping(c *zmtp.Conn) error {
	return wire.Refuse(c, bsonproto.ReasonUnavailable, "Exchange %d is stopping", x.config.ID)
}

func refuseInvalid(c *zmtp.Conn, err error) error {
	return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
}
