package hostmgr

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/monitor"
	"github.com/roq-go/roq/statmon"
)

func (h *Host) startComponent(state *cluster.State, a assignment) (_ *component, err error) {
	c := &component{
		queue: a.queue.Name, epoch: a.placement.Epoch, member: a.replica.Member, notify: h.notifier(a.queue.Name),
		began: time.Now(), stop: func() {}, endWarmUp: func() {}, stopVerification: func() {}, ended: make(chan struct{}),
	}
	start := func(ports int) error {
		c.ports = ports
		if a.isMonitor() {
			return h.startMonitor(c, state, a)
		}
		return h.startExchange(c, state, a)
	}
	switch {
	case a.placement.Salvaging:
		c.halted, c.stop = true, func() { close(c.ended) }
	case a.placement.Durable():
		if err := start(0); err != nil { // The component stays, so that its clients are told why it failed.
			h.exchangeEnded(c, err)
		}
	case a.queue.NoPlainPorts:
		err = start(0)
	default:
		_, err = h.bindFreeBlock(state, a, start)
	}
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.queues[a.queue.ID] == nil {
		h.queues[a.queue.ID] = &hostedQueue{components: map[int64]*component{}}
	}
	h.queues[a.queue.ID].components[a.key().epoch] = c
	h.byKey.Store(a.key(), c)
	h.changed.Broadcast()
	return c, nil
}

func (h *Host) startExchange(c *component, state *cluster.State, a assignment) error {
	config := exchange.Config{
		Clock:        h.config.Clock,
		Queue:        a.queue.Name,
		QueueID:      a.queue.ID,
		ID:           a.placement.ID,
		Epoch:        a.placement.Epoch,
		Listen:       h.config.Listen,
		Ports:        c.ports,
		DropWhenSlow: h.config.DropWhenSlow,
		Report: func(report cluster.Report) {
			report.Load, report.Awaited = *h.load.Load(), a.placement.Readers
			h.sendReport(*c.monitorHost.Load(), report)
		},
		Open:   h.config.Mesh.Open,
		Hurry:  h.deliveryDeadline,
		Server: h.config.Server,
		Log:    h.config.Logger.With("queue", a.queue.Name, "exchange", a.placement.ID),
	}
	if a.placement.Durable() {
		config.Replica, config.DiskFault = h.replicaConfig(state, a, c), h.disk.fault
		if a.replica.Salvages != 0 && !a.replica.Created {
			if started, err := h.startSalvage(c, a, *config.Replica); started || err != nil {
				return err
			}
		}
		if a.replica.Imported && !a.replica.Created {
			if err := h.adoptImport(a, *config.Replica); err != nil {
				return err
			}
		}
		if err := h.disk.checkNotDamaged(config.Replica.Dir); err != nil {
			return err
		}
	} else if a.placement.Epoch > 1 { // A queue's very first Exchange has no subscribers to wait for.
		config.WarmUp, c.endWarmUp = newWarmUp(a.placement)
	}
	x, err := exchange.New(config)
	if err != nil {
		return err
	}
	c.exchange = x
	c.monitorHost.Store(new(state.HostName(a.queue.Monitor.Host)))
	c.stop = h.runInBackground(x, func(err error) {
		if replica.HasLostData(err) {
			err = errors.Join(err, h.disk.markDamaged(config.Replica.Dir, err))
		}
		h.exchangeEnded(c, err)
	})
	return nil
}

// newWarmUp returns a context that ends with the warm-up of an Exchange, and a function that ends it early.
func newWarmUp(p cluster.Placement) (_ context.Context, end func()) {
	warmUp, cancel := context.WithTimeout(context.Background(), cluster.WarmUp)
	if p.Readers == nil {
		return warmUp, cancel
	}
	earliest := time.Now().Add(cluster.LeastWarmUp)
	return warmUp, sync.OnceFunc(func() { time.AfterFunc(time.Until(earliest), cancel) })
}

// startSalvage starts turning another member's directory into this replica's, as the work of c. It reports false
// if that has been done already.
func (h *Host) startSalvage(c *component, a assignment, config replica.Config) (bool, error) {
	if done, err := replica.HasFounded(config); done || err != nil {
		return false, err
	}
	if err := h.disk.adoptDir(h.disk.replicaPath(a.queue.ID, a.replica.Salvages), config.Dir); err != nil {
		return false, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c.salvaging, c.stop = true, stop
	h.running.Go(func() {
		err := exchange.Salvage(config, unpaced(ctx))
		if ctx.Err() != nil {
			err = nil
		} else if err != nil {
			err = fmt.Errorf("cannot salvage the replica: %w", err)
		}
		h.exchangeEnded(c, err)
	})
	return true, nil
}

func (h *Host) exchangeEnded(c *component, err error) {
	c.err = err
	if replica.IsDamage(err) {
		h.config.Logger.Error("a replica is damaged, and has stopped", "queue", c.queue, "cause", err, "remedy", damageRemedy)
	} else if err != nil {
		h.config.Logger.Error("a replica has failed, and will be opened again", "queue", c.queue, "cause", err)
	}
	close(c.ended)
	c.notify()
}

func (h *Host) startMonitor(c *component, state *cluster.State, a assignment) (err error) {
	queue, logger := state.Describe(a.queue), h.config.Logger.With("queue", a.queue.Name)
	c.stats, err = statmon.New(statmon.Config{
		Queue: queue, Listen: h.config.Listen, Port: c.ports, Period: h.config.StatPeriod,
		Live: func(stats bsonproto.QueueStats) { h.status.setStats(c, stats) }, Server: h.config.Server, Log: logger,
	})
	if err != nil {
		return err
	}
	ended := func(err error) {
		if err != nil {
			logger.Error("a Monitor has failed", "cause", err)
		}
	}
	stopStats := h.runInBackground(c.stats, ended)
	c.monitor, err = monitor.New(monitor.Config{
		Queue: queue, Listen: h.config.Listen, Ports: c.ports,
		StatPeriod: h.config.StatPeriod, SubscriberReport: c.stats.SubscriberReport,
		Open: func(x bsonproto.Exchange) {
			h.sendEndWarmUp(x.Host, cluster.OpenOrder{Queue: queue.ID, Epoch: x.Epoch})
		},
		RequestScaling: func(request *cluster.ScaleRequest) { h.status.requestScaling(c, request) },
		Record:         h.status.record, Hosts: h.countHosts, Clock: h.config.Clock, Server: h.config.Server, Log: logger,
	})
	if err != nil {
		stopStats()
		return err
	}
	stopMonitor := h.runInBackground(c.monitor, ended)
	c.stop = func() {
		stopMonitor()
		stopStats()
		h.status.unlist(c)
	}
	return nil
}

// runner is an Exchange, a Monitor or a Statistics Monitor.
type runner interface {
	Run(context.Context) error
	StopAccepting()
}

// runInBackground runs s until stop is called, and then calls ended. stop frees the ports of s, and does not wait
// for the rest.
func (h *Host) runInBackground(s runner, ended func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	h.running.Go(func() { ended(s.Run(ctx)) })
	return func() {
		s.StopAccepting()
		cancel()
	}
}
