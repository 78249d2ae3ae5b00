package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxGoneFronts bounds [cluster.Queue.GoneFronts]. No plain publisher misses that many moves.
const maxGoneFronts = 8

// maxEnds bounds [cluster.Queue.Ends]. A reader that is further behind gets a gap of unknown size.
const maxEnds = 64

// Relocate restarts a Monitor or an Exchange on the host with the ID Host. It has no effect unless
// the placement still has this Epoch.
type Relocate struct {
	Queue string
	ID    int
	Epoch int64
	Host  string
}

// Retire asks an Exchange to end once its clients are done with it.
type Retire struct {
	Queue string
	ID    int
	// Discard deletes a durable Exchange at once, with its messages.
	Discard bool
}

// Drop removes a retiring Exchange that has ended, or a transient one whose host is lost.
type Drop struct{ Run cluster.Run }

func (c Relocate) apply(d *draft) error {
	d.relocate(c)
	return nil
}

func (d *draft) relocate(c Relocate) {
	matches := func(p cluster.Placement) bool { return p.ID == c.ID && p.Epoch == c.Epoch && !p.Durable() }
	if q := d.Queues[c.Queue]; q == nil || d.Hosts[c.Host] == nil || !slices.ContainsFunc(q.Placements(), matches) {
		return
	}
	q := d.editQueue(c.Queue)
	for _, p := range placementPointers(q) {
		if !matches(*p) {
			continue
		}
		d.recordGoneFront(q, *p)
		p.Host, p.Ports, p.Started = c.Host, 0, false
		p.Relocations++
		if q.Running { // A stopped queue gets its epochs when it starts.
			restartPlacement(q, p)
		}
	}
}

func (c Retire) apply(d *draft) error {
	q, err := RunningQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	_, i, err := d.findExchange(c.Queue, c.ID)
	switch {
	case err != nil:
		return err
	case q.Exchanges[i].Retiring && !c.Discard:
		return nil
	case !slices.ContainsFunc(q.Exchanges, func(p cluster.Placement) bool { return p.ID != c.ID && p.Started && !p.Retiring }):
		return conflict("Exchange %d is the last that runs for %s: add another first, or stop the queue", c.ID, q.Name)
	}
	if c.Discard && q.Storage != nil {
		d.dropExchange(q.Name, q.Exchanges[i])
	} else {
		d.editQueue(c.Queue).Exchanges[i].Retiring = true
	}
	return nil
}

func (c Drop) apply(d *draft) error {
	q := d.Queues[c.Run.Queue]
	if q == nil || q.ID != c.Run.QueueID {
		return nil
	}
	for _, p := range q.Exchanges {
		// A durable Exchange may have been unsealed just after it ended.
		if p.Epoch == c.Run.Epoch && (p.Retiring || p.Durable() && len(q.Exchanges) > 1) {
			d.dropExchange(q.Name, p)
			if c.Run.End != nil {
				edited := d.editQueue(q.Name)
				edited.Ends = appendBounded(edited.Ends, bsonproto.End{Epoch: p.Epoch, Offset: *c.Run.End}, maxEnds)
			}
		}
	}
	return nil
}

func (d *draft) dropExchange(queue string, p cluster.Placement) {
	q := d.editQueue(queue)
	d.recordGoneFront(q, p)
	q.Exchanges = slices.DeleteFunc(q.Exchanges, func(other cluster.Placement) bool { return other.ID == p.ID })
	for _, r := range p.Replicas {
		d.addTombstone(q.ID, r.Member)
	}
}

func (d *draft) dropRetiring(queue string, chosen func(cluster.Placement) bool) {
	for _, p := range slices.Clone(d.Queues[queue].Exchanges) {
		if p.Retiring && !p.Durable() && chosen(p) {
			d.dropExchange(queue, p)
		}
	}
}

// recordGoneFront keeps the plain address that an Exchange is leaving, so that its publishers can be told.
func (d *draft) recordGoneFront(q *cluster.Queue, p cluster.Placement) {
	if front := d.PlainAddress(p, cluster.FrontPort); front != "" && p.ID != cluster.MonitorID {
		q.GoneFronts = appendBounded(q.GoneFronts, front, maxGoneFronts)
	}
}
