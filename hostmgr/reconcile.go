package hostmgr

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/cluster"
)

// retryStart is how soon a part that failed to start is tried again.
const retryStart = time.Second

// partKey names a part as clients do: the queue's ID and the Exchange's epoch, or 0 for the Monitor.
type partKey struct {
	queue string
	epoch int64
}

// duty is one placement on this host.
type duty struct {
	queue     *cluster.Queue
	placement cluster.Placement
}

func (d duty) isMonitor() bool { return d.placement.ID == cluster.MonitorID }

func (d duty) key() partKey {
	if d.isMonitor() {
		return partKey{queue: d.queue.ID}
	}
	return partKey{d.queue.ID, d.placement.Epoch}
}

// duties returns what state asks of a host. Until it shows this boot, its epochs may have run before.
func duties(state *cluster.State, hostID, boot string) map[partKey]duty {
	all := map[partKey]duty{}
	if host := state.Hosts[hostID]; host == nil || host.Boot != boot {
		return all
	}
	for _, q := range state.Queues {
		for _, p := range q.Placements() {
			if d := (duty{q, p}); q.Running && p.Host == hostID {
				all[d.key()] = d
			}
		}
	}
	return all
}

// reconcileUntil is the only goroutine that starts and stops parts.
func (h *Host) reconcileUntil(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-h.desired:
		case <-retry:
		case <-ctx.Done():
			return
		}
		if retry = nil; !h.reconcile(h.currentState()) {
			retry = time.After(retryStart)
		}
	}
}

// reconcile makes the host match state, and reports whether everything started.
func (h *Host) reconcile(state *cluster.State) (ok bool) {
	wanted := duties(state, h.id, h.boot)
	h.bidFarewell(state)
	h.stopParts(func(key partKey, p *part) bool { return wanted[key].placement.Epoch != p.placement.Epoch })

	ok = true
	var starts []cluster.Start
	var retired []cluster.Run
	var changed []*part
	for key, d := range wanted {
		start := cluster.Start{Queue: d.queue.Name, QueueID: d.queue.ID, ID: d.placement.ID, Epoch: d.placement.Epoch}
		p := h.find(key)
		if p == nil {
			var err error
			if p, err = h.startPart(state, d); err != nil {
				h.config.Log.Error("cannot start a part of a queue", "queue", d.queue.Name, "exchange", d.placement.ID, "cause", err)
				start.Error, ok = err.Error(), false
				starts = append(starts, start)
				continue
			}
		}
		if start.Ports = p.ports; !d.placement.Started || d.placement.Ports != p.ports {
			starts = append(starts, start)
		}
		if p.retired.Load() {
			retired = append(retired, cluster.Run{Queue: d.queue.Name, QueueID: d.queue.ID, Epoch: d.placement.Epoch})
		}
		if p.revision != d.queue.Revision {
			p.update(state, d)
			changed = append(changed, p)
		}
	}
	// Only now: a Monitor here ignores the report of an Exchange that it has not heard of.
	for _, p := range changed {
		if p.exchange != nil {
			p.exchange.Refresh()
		}
	}
	h.status.setApplied(state.Revision, starts, retired)
	return ok
}

// bidFarewell has each Monitor that is about to move tell its clients where to, which they could not
// ask a GCM that stops with this host.
func (h *Host) bidFarewell(state *cluster.State) {
	for _, q := range state.Queues {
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
	for _, p := range stopping {
		p.stop()
	}
}
