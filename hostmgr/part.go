package hostmgr

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/cluster"
	"github.com/roq-go/roq/monitor"
	"github.com/roq-go/roq/statmon"
)

// part is a running Exchange, or a running Monitor with its Statistics Monitor.
type part struct {
	queue     string // its name
	placement cluster.Placement
	ports     int
	stop      func()
	// revision is that of the queue as the part was last told it. Only the reconciler uses it.
	revision int64

	exchange *exchange.Exchange
	// monitorHost is where the Exchange reports to.
	monitorHost atomic.Pointer[string]
	// retired is set when the Exchange has ended by itself.
	retired atomic.Bool

	monitor *monitor.Monitor
	stats   *statmon.StatMonitor
}

func (p *part) update(state *cluster.State, d duty) {
	p.revision = d.queue.Revision
	if p.exchange != nil {
		p.monitorHost.Store(new(state.HostName(d.queue.Monitor.Host)))
		if d.placement.Retiring {
			p.exchange.Retire()
		}
		return
	}
	described := state.Describe(d.queue)
	p.stats.Update(described)
	p.monitor.Update(described)
}

// startPart starts d on the first block of plain ports that can be bound.
func (h *Host) startPart(state *cluster.State, d duty) (*part, error) {
	if d.queue.NoPlainPorts {
		return h.startOn(state, d, 0)
	}
	first, last := h.config.FirstPlainPort, h.config.LastPlainPort
	for block := range candidateBlocks(state, d, first, last) {
		p, err := h.startOn(state, d, block)
		if !errors.Is(err, syscall.EADDRINUSE) {
			return p, err
		}
		if block == d.placement.Ports {
			h.config.Log.Warn("a queue's ports are taken, so it moves to others", "queue", d.queue.Name, "cause", err)
		}
	}
	return nil, fmt.Errorf("no block of %d plain ports is free in %d-%d on %s: widen --plain-ports, or create the queue with --no-plain-ports",
		cluster.BlockSize, first, last, h.name)
}

func (h *Host) startOn(state *cluster.State, d duty, ports int) (*part, error) {
	p := &part{queue: d.queue.Name, placement: d.placement, ports: ports}
	start := h.startExchange
	if d.isMonitor() {
		start = h.startMonitor
	}
	if err := start(p, state, d); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.parts[d.key()] = p
	h.changed.Broadcast()
	return p, nil
}

func (h *Host) startExchange(p *part, state *cluster.State, d duty) (err error) {
	config := exchange.Config{
		QueueID:      d.queue.ID,
		ID:           d.placement.ID,
		Epoch:        d.placement.Epoch,
		Listen:       h.config.Listen,
		Ports:        p.ports,
		DropWhenSlow: h.config.DropWhenSlow,
		Report:       func(report cluster.Report) { h.sendReport(*p.monitorHost.Load(), report) },
		Hurry:        h.hurry,
		Server:       h.config.Server,
		Log:          h.config.Log.With("queue", d.queue.Name, "exchange", d.placement.ID),
	}
	if d.placement.Epoch > 1 { // a queue's very first Exchange has no subscribers to wait for
		config.WarmUp = cluster.WarmUp
	}
	if p.exchange, err = exchange.New(config); err != nil {
		return err
	}
	p.monitorHost.Store(new(state.HostName(d.queue.Monitor.Host)))
	p.stop = h.launch(p.exchange, func() {
		p.retired.Store(true)
		h.desired.Ring()
	})
	return nil
}

func (h *Host) startMonitor(p *part, state *cluster.State, d duty) (err error) {
	queue, log := state.Describe(d.queue), h.config.Log.With("queue", d.queue.Name)
	figures := h.status.newFigures()
	p.stats, err = statmon.New(statmon.Config{
		Queue: queue, Listen: h.config.Listen, Port: p.ports, Period: h.config.StatPeriod,
		Live: figures.set, Server: h.config.Server, Log: log,
	})
	if err != nil {
		return err
	}
	stopStats := h.launch(p.stats, func() {})
	p.monitor, err = monitor.New(monitor.Config{
		Queue: queue, Listen: h.config.Listen, Ports: p.ports,
		StatPeriod: h.config.StatPeriod, SubscriberReport: p.stats.SubscriberReport,
		Open: func(x bsonproto.Exchange) { h.sendOpen(x.Host, cluster.OpenOrder{Queue: queue.ID, Epoch: x.Epoch}) },
		Wish: figures.wish, Record: h.status.record, Hosts: h.countHosts,
		Server: h.config.Server, Log: log,
	})
	if err != nil {
		stopStats()
		return err
	}
	stopMonitor := h.launch(p.monitor, func() {})
	p.stop = func() {
		stopMonitor()
		stopStats()
		figures.withdraw()
	}
	return nil
}

type runner interface {
	Run(context.Context)
	StopAccepting()
}

// launch runs r until stop is called, which frees r's ports and does not wait for the rest.
func (h *Host) launch(r runner, ended func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	h.running.Go(func() {
		r.Run(ctx)
		ended()
	})
	return func() {
		r.StopAccepting()
		cancel()
	}
}
