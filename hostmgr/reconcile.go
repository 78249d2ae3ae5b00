package hostmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// retryDelay is how soon a component that failed is started again.
const retryDelay = time.Second

// componentKey names a component as clients do: by the queue's ID and the Exchange's epoch, or 0 for the Monitor.
type componentKey struct {
	queue string
	epoch int64
}

// assignment is a component that the State wants on this host: a placement, or this host's replica of one.
type assignment struct {
	queue     *cluster.Queue
	placement cluster.Placement
	replica   cluster.Replica
}

func (a assignment) isMonitor() bool { return a.placement.ID == cluster.MonitorID }

func (a assignment) key() componentKey {
	if a.isMonitor() {
		return componentKey{queue: a.queue.ID}
	}
	return componentKey{a.queue.ID, a.placement.Epoch}
}

func (a assignment) run() cluster.Run {
	return cluster.Run{Queue: a.queue.Name, QueueID: a.queue.ID, Epoch: a.placement.Epoch}
}

// assignments returns the components that a queue of state wants on a host. Monitors and transient Exchanges
// wait until the State shows this boot of the host, because until then their epochs may have run before. A replica
// keeps its epoch, and runs even while its queue is stopped.
func assignments(state *cluster.State, q *cluster.Queue, hostID, boot string) (all []assignment) {
	for _, p := range q.Placements() {
		if r, has := replicaOn(p, hostID); has || !p.Durable() && q.Running && p.Host == hostID && state.Hosts[hostID].Boot == boot {
			all = append(all, assignment{q, p, r})
		}
	}
	return all
}

// reconcileResult is what one round of reconciling reports to the GCMs and to the readiness probe.
type reconcileResult struct {
	cluster.Heartbeat
	faults []error
	retry  bool
	// pending names the queues that have added to this result. The next round must check them, since it replaces it.
	pending []string
}

// size counts what the components have added to r.
func (r *reconcileResult) size() int {
	return len(r.Starts) + len(r.Retired) + len(r.Replicas) + len(r.Homes) + len(r.Troubles) + len(r.faults)
}

// noteStart reports the result of a start, unless the State shows it already.
func (r *reconcileResult) noteStart(a assignment, ports int, err error) {
	start := cluster.Start{Queue: a.queue.Name, QueueID: a.queue.ID, ID: a.placement.ID, Epoch: a.placement.Epoch, Ports: ports}
	if errors.Is(err, syscall.EMFILE) {
		err = fmt.Errorf("%w: raise roqd's limit of descriptors (ulimit -n), or add hosts", err)
	}
	if err != nil {
		start.Error, r.retry = err.Error(), true
		r.faults = append(r.faults, fmt.Errorf("cannot run a part of the queue %s: %w", a.queue.Name, err))
	}
	if err != nil || !a.placement.Started || a.placement.Ports != ports {
		r.Starts = append(r.Starts, start)
	}
}

// reconcileLoop is the reconciler: the only goroutine that starts and stops components.
func (h *Host) reconcileLoop(ctx context.Context) {
	var retry <-chan time.Time
	var next worklist
	for {
		select {
		case <-h.reconcileNeeded:
		case <-retry:
		case <-ctx.Done():
			return
		}
		state := h.currentState()
		next.pending = append(next.pending, h.takeChanged()...)
		queues, removed := next.due(state, h.id)
		result := h.reconcile(ctx, state, queues, removed)
		if ctx.Err() != nil {
			return
		}
		next = worklist{last: state, pending: result.pending}
		h.status.setResult(result)
		retry = nil
		if result.retry {
			retry = time.After(retryDelay)
		}
	}
}

// notifier returns the function that has a queue checked, because the status of one of its components has changed.
func (h *Host) notifier(queue string) func() {
	return func() {
		h.changedQueues.Store(queue, nil)
		h.reconcileNeeded.Notify()
	}
}

// takeChanged returns the names that notifiers have been called for since the last call.
func (h *Host) takeChanged() (names []string) {
	for name := range h.changedQueues.Range {
		h.changedQueues.Delete(name)
		names = append(names, name.(string))
	}
	return names
}

// reconcile makes the host match state, in the queues that are due and those that were removed. It breaks off when
// ctx ends, since a round may sync a file for each of thousands of replicas, and a shutdown has a limit.
func (h *Host) reconcile(ctx context.Context, state *cluster.State, queues map[string]*cluster.Queue, removed []string) *reconcileResult {
	result := &reconcileResult{Heartbeat: cluster.Heartbeat{Applied: state.Revision, Orphans: h.disk.orphans(state)}}
	wanted := map[componentKey]assignment{}
	for _, q := range queues {
		// An orphan's saved definition is newer than the State's, so nothing of it runs until the GCM has adopted that.
		if saved := h.disk.saved[q.ID]; saved != nil && state.Lacks(saved) {
			result.pending = append(result.pending, q.Name)
			continue
		}
		for _, a := range assignments(state, q, h.id, h.boot) {
			wanted[a.key()] = a
		}
	}
	// A Monitor that is about to move tells its clients where it goes. They may not be able to ask the GCM, which
	// may be stopping with this host.
	for _, q := range queues {
		if c := h.find(componentKey{queue: q.ID}); c != nil && q.Monitor.Host != h.id {
			c.monitor.Update(state.Describe(q))
		}
	}
	h.stopComponents(slices.AppendSeq(removed, maps.Keys(queues)), func(key componentKey, c *component) bool {
		if queues[key.queue] == nil {
			return true
		}
		mayRetry := c.mayRetry()
		result.retry = result.retry || mayRetry
		return c.isOutdated(wanted[key]) || mayRetry && time.Since(c.began) > retryDelay
	})
	if err := h.applyTombstones(state); err != nil {
		result.Applied = h.disk.tombstonesApplied // The GCM keeps a tombstone until it is reported as applied.
		result.faults, result.retry = append(result.faults, err), true
	}

	// Monitors go first, because a Monitor ignores the report of an Exchange that it does not know yet.
	for _, key := range slices.SortedFunc(maps.Keys(wanted), func(a, b componentKey) int { return cmp.Compare(a.epoch, b.epoch) }) {
		if ctx.Err() != nil {
			break
		}
		before := result.size()
		h.reconcileComponent(state, wanted[key], result)
		if result.size() > before {
			result.pending = append(result.pending, wanted[key].queue.Name)
		}
	}
	return result
}

// reconcileComponent starts or updates one component, and adds its status to result.
func (h *Host) reconcileComponent(state *cluster.State, a assignment, result *reconcileResult) {
	c := h.find(a.key())
	if c == nil {
		h.awaitClosed(a.key())
		var err error
		c, err = h.startComponent(state, a)
		if err != nil {
			h.config.Logger.Error("cannot start a part of a queue", "queue", a.queue.Name, "exchange", a.placement.ID, "cause", err)
			result.noteStart(a, 0, err)
			return
		}
	}
	if c.revision != a.queue.Revision && c.failure() == nil {
		c.update(state, a)
	}
	if a.placement.Durable() {
		h.reconcileReplica(state, a, c, result)
		result.noteTrouble(c)
		result.retry = result.retry || c.mayRetry()
		return
	}
	result.noteStart(a, c.ports, nil)
	if c.hasEnded() {
		result.Retired = append(result.Retired, a.run())
	}
}

// stopComponents stops the chosen components of the queues with these IDs. It frees their ports before it returns, and
// they finish in the background.
func (h *Host) stopComponents(queues []string, chosen func(componentKey, *component) bool) {
	stopping := map[componentKey]*component{}
	h.mu.Lock()
	for _, id := range queues {
		q := h.queues[id]
		if q == nil {
			continue
		}
		for epoch, c := range q.components {
			if key := (componentKey{id, epoch}); chosen(key, c) {
				stopping[key] = c
				q.remove(epoch)
				h.byKey.Delete(key)
			}
		}
		if len(q.components) == 0 {
			delete(h.queues, id)
		}
	}
	h.mu.Unlock()
	maps.DeleteFunc(h.closing, func(_ componentKey, c *component) bool { return c.hasEnded() })
	for key, c := range stopping {
		c.stopVerification()
		c.stop()
		if c.member != 0 {
			h.closing[key] = c
		}
	}
}

// worklist says which queues the next round of reconciling must check, so that a change to one queue does not cost
// a look at all of them. With the zero value, all are checked.
type worklist struct {
	// last is the State that the previous round worked toward.
	last *cluster.State
	// pending names the queues that must be checked even if the State has not changed them.
	pending []string
}

// due returns the queues that a host must check, by ID, and the IDs of those that state no longer has.
func (w worklist) due(state *cluster.State, hostID string) (queues map[string]*cluster.Queue, removed []string) {
	queues = map[string]*cluster.Queue{}
	last := cmp.Or(w.last, new(cluster.State))
	boot := func(s *cluster.State) string { return cmp.Or(s.Hosts[hostID], new(cluster.Host)).Boot }
	if last.Restored != state.Restored || boot(last) != boot(state) {
		for q := range state.Queues.All() {
			queues[q.ID] = q
		}
	}
	for old, q := range state.Queues.ChangesSince(last.Queues) {
		if old != nil && (q == nil || q.ID != old.ID) {
			removed = append(removed, old.ID)
		}
		// Each GCM's session may have its own copies, so different pointers may hold the same queue.
		if q != nil && (old == nil || old.ID != q.ID || old.Revision != q.Revision) {
			queues[q.ID] = q
		}
	}
	for _, name := range w.pending {
		if q := state.Queues.Get(name); q != nil {
			queues[q.ID] = q
		}
	}
	return queues, removed
}
