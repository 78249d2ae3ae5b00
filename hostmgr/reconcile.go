package hostmgr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/replica"
)

// retryStart is how soon a part that failed is tried again.
const retryStart = time.Second

// partKey names a part as clients do: the queue's ID and the Exchange's epoch, or 0 for the Monitor.
type partKey struct {
	queue string
	epoch int64
}

// duty is one placement on this host, or this host's replica of one.
type duty struct {
	queue     *cluster.Queue
	placement cluster.Placement
	replica   cluster.Replica
}

func (d duty) isMonitor() bool { return d.placement.ID == cluster.MonitorID }

func (d duty) key() partKey {
	if d.isMonitor() {
		return partKey{queue: d.queue.ID}
	}
	return partKey{d.queue.ID, d.placement.Epoch}
}

func (d duty) run() cluster.Run {
	return cluster.Run{Queue: d.queue.Name, QueueID: d.queue.ID, Epoch: d.placement.Epoch}
}

// duties returns what some queues of state ask of a host. Until it shows this boot, its epochs may have
// run before. That is no matter for a replica, which also runs while its queue is stopped.
func duties(state *cluster.State, queues map[string]*cluster.Queue, hostID, boot string) map[partKey]duty {
	all := map[partKey]duty{}
	host := state.Hosts[hostID]
	for _, q := range queues {
		for _, p := range q.Placements() {
			r, has := replicaOn(p, hostID)
			if d := (duty{q, p, r}); has || !p.Durable() && q.Running && p.Host == hostID && host.Boot == boot {
				all[d.key()] = d
			}
		}
	}
	return all
}

// outcome is what one round of reconciling has to tell.
type outcome struct {
	cluster.Heartbeat
	faults []error
	retry  bool
}

// started notes the result of a start, unless the State shows it.
func (o *outcome) started(d duty, ports int, err error) {
	start := cluster.Start{Queue: d.queue.Name, QueueID: d.queue.ID, ID: d.placement.ID, Epoch: d.placement.Epoch, Ports: ports}
	if err != nil {
		start.Error, o.retry = err.Error(), true
		o.faults = append(o.faults, fmt.Errorf("cannot run a part of the queue %s: %w", d.queue.Name, err))
	}
	if err != nil || !d.placement.Started || d.placement.Ports != ports {
		o.Starts = append(o.Starts, start)
	}
}

// reconcileUntil is the only goroutine that starts and stops parts.
func (h *Host) reconcileUntil(ctx context.Context) {
	var retry <-chan time.Time
	var next agenda
	for {
		select {
		case <-h.desired:
		case <-retry:
		case <-ctx.Done():
			return
		}
		state := h.currentState()
		queues, removed := next.due(state, h.id)
		o := h.reconcile(state, queues, removed)
		next = agendaAfter(state, queues, o)
		h.status.setOutcome(o)
		if retry = nil; o.retry {
			retry = time.After(retryStart)
		}
	}
}

// reconcile makes the host match state, in the queues that are due and those that were removed.
func (h *Host) reconcile(state *cluster.State, queues map[string]*cluster.Queue, removed map[string]bool) *outcome {
	o := &outcome{Heartbeat: cluster.Heartbeat{Applied: state.Revision, Orphans: h.disk.orphans(state)}}
	wanted := duties(state, queues, h.id, h.boot)
	maps.DeleteFunc(wanted, func(key partKey, _ duty) bool { // the State knows less of these than we do
		return slices.ContainsFunc(o.Orphans, func(q *cluster.Queue) bool { return q.ID == key.queue })
	})
	h.bidFarewell(state, queues)
	h.stopParts(func(key partKey, p *part) bool {
		if queues[key.queue] == nil {
			return removed[key.queue]
		}
		err := p.failure()
		passing := err != nil && !replica.IsDamage(err) // such as a full disk
		o.retry = o.retry || passing
		return p.isOutdated(wanted[key]) || passing && time.Since(p.began) > retryStart
	})
	if err := h.buryAll(state); err != nil {
		o.Applied, o.faults, o.retry = h.disk.buried, append(o.faults, err), true // so the tombstone stays
	}

	// Monitors go first: one ignores the report of an Exchange that it has not heard of.
	for _, key := range slices.SortedFunc(maps.Keys(wanted), func(a, b partKey) int { return cmp.Compare(a.epoch, b.epoch) }) {
		d := wanted[key]
		p, err := h.find(key), error(nil)
		if p == nil {
			h.awaitClosed(key)
			if p, err = h.startPart(state, d); err != nil {
				h.config.Log.Error("cannot start a part of a queue", "queue", d.queue.Name, "exchange", d.placement.ID, "cause", err)
				o.started(d, 0, err)
				continue
			}
		}
		if p.revision != d.queue.Revision && p.failure() == nil {
			p.update(state, d)
		}
		if d.placement.Durable() {
			h.tendReplica(state, d, p, o)
			if trouble, ails := p.trouble(); ails {
				o.Troubles = append(o.Troubles, trouble)
			}
			o.retry = o.retry || p.failure() != nil && !replica.IsDamage(p.failure())
		} else if o.started(d, p.ports, nil); p.hasEnded() {
			o.Retired = append(o.Retired, d.run())
		}
	}
	return o
}

// bidFarewell has each Monitor that is about to move tell its clients where to, which they could not
// ask a GCM that stops with this host.
func (h *Host) bidFarewell(state *cluster.State, queues map[string]*cluster.Queue) {
	for _, q := range queues {
		if p := h.find(partKey{queue: q.ID}); p != nil && q.Monitor.Host != h.id {
			p.monitor.Update(state.Describe(q))
		}
	}
}

// stopParts frees the ports of the chosen parts before it returns. They finish in the background.
func (h *Host) stopParts(chosen func(partKey, *part) bool) {
	stopping := map[partKey]*part{}
	h.mu.Lock()
	for key, p := range h.parts {
		if chosen(key, p) {
			stopping[key] = p
			delete(h.parts, key)
		}
	}
	h.carry(stopping)
	h.mu.Unlock()
	maps.DeleteFunc(h.closing, func(_ partKey, p *part) bool { return p.hasEnded() })
	for key, p := range stopping {
		p.stopVerification()
		p.stop()
		if p.member != 0 {
			h.closing[key] = p
		}
	}
}
