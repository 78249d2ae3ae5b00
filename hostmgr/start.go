package hostmgr

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/monitor"
	"github.com/roq-go/roq/statmon"
)

func (h *Host) startPart(state *cluster.State, d duty) (_ *part, err error) {
	p := &part{
		queue: d.queue.Name, epoch: d.placement.Epoch, member: d.replica.Member,
		began: time.Now(), stop: func() {}, endWarmUp: func() {}, ended: make(chan struct{}),
	}
	start := func(ports int) error {
		if p.ports = ports; d.isMonitor() {
			return h.startMonitor(p, state, d)
		}
		return h.startExchange(p, state, d)
	}
	switch {
	case d.placement.Salvaging:
		p.halted, p.stop = true, func() { close(p.ended) }
	case d.placement.Durable():
		if err := start(0); err != nil { // it stays as a part, so that its clients are told why
			h.exchangeEnded(p, err)
		}
	case d.queue.NoPlainPorts:
		err = start(0)
	default:
		_, err = h.onFreeBlock(state, d, start)
	}
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.parts[d.key()] = p
	h.changed.Broadcast()
	return p, nil
}

// onFreeBlock calls bind with blocks of plain ports until one is not in use, and returns that.
func (h *Host) onFreeBlock(state *cluster.State, d duty, bind func(ports int) error) (int, error) {
	first, last := h.config.FirstPlainPort, h.config.LastPlainPort
	for block := range candidateBlocks(state, d, first, last) {
		err := bind(block)
		if err == nil {
			return block, nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return 0, err
		}
		if block == d.placement.Ports {
			h.config.Log.Warn("a queue's ports are taken, so it moves to others", "queue", d.queue.Name, "cause", err)
		}
	}
	return 0, fmt.Errorf("no block of %d plain ports is free in %d-%d on %s: widen --plain-ports, or create the queue with --no-plain-ports",
		cluster.BlockSize, first, last, h.name)
}

func (h *Host) startExchange(p *part, state *cluster.State, d duty) error {
	config := exchange.Config{
		Clock:        h.config.Clock,
		Queue:        d.queue.Name,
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
	if d.placement.Durable() {
		config.Replica, config.DiskFault = h.replicaConfig(state, d, p), h.disk.fault
		if d.replica.Salvages != 0 && !d.replica.Created {
			if started, err := h.startSalvage(p, d, *config.Replica); started || err != nil {
				return err
			}
		}
		if err := h.disk.checkMark(config.Replica.Dir); err != nil {
			return err
		}
	} else if d.placement.Epoch > 1 { // a queue's very first Exchange has no subscribers to wait for
		config.WarmUp, p.endWarmUp = context.WithTimeout(context.Background(), cluster.WarmUp)
	}
	x, err := exchange.New(config)
	if err != nil {
		return err
	}
	p.exchange = x
	p.monitorHost.Store(new(state.HostName(d.queue.Monitor.Host)))
	p.stop = h.launch(x, func(err error) {
		if replica.HasLostData(err) {
			err = errors.Join(err, h.disk.markDamaged(config.Replica.Dir, err))
		}
		h.exchangeEnded(p, err)
	})
	return nil
}

func (h *Host) exchangeEnded(p *part, err error) {
	if p.err = err; replica.IsDamage(err) {
		h.config.Log.Error("a replica is damaged, and has stopped", "queue", p.queue, "cause", err, "remedy", wayOut)
	} else if err != nil {
		h.config.Log.Error("a replica has failed, and will be opened again", "queue", p.queue, "cause", err)
	}
	close(p.ended)
	h.desired.Notify()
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
	ended := func(err error) {
		if err != nil {
			log.Error("a Monitor has failed", "cause", err)
		}
	}
	stopStats := h.launch(p.stats, ended)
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
	stopMonitor := h.launch(p.monitor, ended)
	p.stop = func() {
		stopMonitor()
		stopStats()
		figures.withdraw()
	}
	return nil
}

// runner is an Exchange, a Monitor or a Statistics Monitor.
type runner interface {
	Run(context.Context) error
	StopAccepting()
}

// launch runs s until stop is called, which frees its ports and does not wait for the rest.
func (h *Host) launch(s runner, ended func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	h.running.Go(func() { ended(s.Run(ctx)) })
	return func() {
		s.StopAccepting()
		cancel()
	}
}
