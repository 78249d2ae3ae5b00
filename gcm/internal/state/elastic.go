package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// maxGoneFronts is more than plain publishers can fall behind by.
const maxGoneFronts = 8

// maxEnds bounds a queue's description. A reader that is further behind gets a gap of unknown size.
const maxEnds = 64

// Relocate restarts a Monitor or an Exchange on the host with the ID Host. It has no effect unless
// the placement still has this Epoch.
type Relocate struct {
	Queue string
	ID    int
	Epoch int64
	Host  string
}

// Retire has an Exchange end, once its clients are done with it.
type Retire struct {
	Queue string
	ID    int
	// Discard deletes a durable one at once, with its messages.
	Discard bool
}

// Drop forgets a retiring Exchange that has ended, or a transient one whose host is lost.
type Drop struct{ Run cluster.Run }

func (d *draft) relocate(c Relocate) {
	isIt := func(p cluster.Placement) bool { return p.ID == c.ID && p.Epoch == c.Epoch && !p.Durable() }
	if q := d.Queues[c.Queue]; q == nil || d.Hosts[c.Host] == nil || !slices.ContainsFunc(q.Placements(), isIt) {
		return
	}
	q := d.editQueue(c.Queue)
	for _, p := range editable(q) {
		if !isIt(*p) {
			continue
		}
		d.noteGone(q, *p)
		p.Host, p.Ports, p.Started = c.Host, 0, false
		p.Relocations++
		if q.Running { // a stopped queue gets its epochs when it starts
			renew(q, p)
		}
	}
}

func (d *draft) retire(c Retire) error {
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
		return bsonproto.Failf(bsonproto.ReasonConflict,
			"Exchange %d is the last that runs for %s: add another first, or stop the queue", c.ID, q.Name)
	}
	if c.Discard && q.Storage != nil {
		d.dropExchange(q.Name, q.Exchanges[i])
	} else {
		d.editQueue(c.Queue).Exchanges[i].Retiring = true
	}
	return nil
}

func (d *draft) drop(c Drop) {
	q := d.Queues[c.Run.Queue]
	if q == nil || q.ID != c.Run.QueueID {
		return
	}
	for _, p := range q.Exchanges {
		// A durable one may have been unsealed just after it ended.
		if p.Epoch == c.Run.Epoch && (p.Retiring || p.Durable() && len(q.Exchanges) > 1) {
			d.dropExchange(q.Name, p)
			if c.Run.End != nil {
				edited := d.editQueue(q.Name)
				edited.Ends = appendKeeping(edited.Ends, bsonproto.End{Epoch: p.Epoch, Offset: *c.Run.End}, maxEnds)
			}
		}
	}
}

func (d *draft) dropExchange(queue string, p cluster.Placement) {
	q := d.editQueue(queue)
	d.noteGone(q, p)
	q.Exchanges = slices.DeleteFunc(q.Exchanges, func(other cluster.Placement) bool { return other.ID == p.ID })
	for _, r := range p.Replicas {
		d.bury(q.ID, r.Member)
	}
}

func (d *draft) dropRetiring(queue string, chosen func(cluster.Placement) bool) {
	for _, p := range slices.Clone(d.Queues[queue].Exchanges) {
		if p.Retiring && !p.Durable() && chosen(p) {
			d.dropExchange(queue, p)
		}
	}
}

func (d *draft) noteGone(q *cluster.Queue, p cluster.Placement) {
	if front := d.PlainAddress(p, cluster.FrontPort); front != "" && p.ID != cluster.MonitorID {
		q.GoneFronts = appendKeeping(q.GoneFronts, front, maxGoneFronts)
	}
}
