package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// RegisterHost records a host's name and its current process. The proposer must have checked that no other host is
// connected under that name.
type RegisterHost struct {
	// Cluster is the ID of the cluster that the host has joined before, or "".
	Cluster    string
	ID         string
	Name       string
	Boot       string
	LookupPort int
	// Replaces, if given, must be the host's Boot so far, so that a delayed change cannot undo a later one.
	Replaces *string `bson:",omitempty"`
}

// MarkHost sets those of a host's flags that are not nil.
type MarkHost struct {
	ID string
	// Boot, if given, must still be the host's.
	Boot                          string
	Lost, Leaving, Draining, Full *bool `bson:",omitempty"`
}

// RemoveHost removes a host that has no part left once the Relocations are made.
type RemoveHost struct {
	ID          string
	Relocations []Relocate
}

// HostNamed returns the host with exactly this name, or nil. No two hosts share one.
func HostNamed(s *cluster.State, name string) *cluster.Host {
	for _, h := range s.Hosts {
		if h.Name == name {
			return h
		}
	}
	return nil
}

// CheckCluster refuses a host that has joined another cluster.
func CheckCluster(s *cluster.State, joined string) error {
	if joined == "" || joined == s.Cluster {
		return nil
	}
	return invalid("the host's data directory belongs to cluster %s, and this GCM runs cluster %s: check --gcm, or give the host a new --data-dir",
		joined, s.Cluster)
}

func (c RegisterHost) apply(d *draft) error {
	if err := CheckCluster(d.last, c.Cluster); err != nil {
		return err
	}
	known, sameName := d.Hosts[c.ID], HostNamed(d.last, c.Name)
	if known != nil && c.Replaces != nil && known.Boot != *c.Replaces && known.Boot != c.Boot {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "the host has registered again meanwhile")
	}
	switch {
	case known == nil && sameName == nil:
		d.Hosts[c.ID], d.changed = &cluster.Host{ID: c.ID, Name: c.Name}, true
	case known == nil:
		d.replaceHost(sameName.ID, c.ID)
	case known != sameName:
		if sameName != nil {
			// The host that had this name has moved too. It keeps its queues, under the name that has come free, until it
			// registers with its new one.
			d.rename(sameName.ID, known.Name)
		}
		d.rename(c.ID, c.Name)
	}
	if d.Hosts[c.ID].Boot != c.Boot {
		d.recordRestart(c.ID, c.Boot)
		d.editHost(c.ID).LookupPort = c.LookupPort
	}
	return nil
}

// replaceHost gives all that a host had to its successor, which is the same machine with a new data directory.
func (d *draft) replaceHost(old, successor string) {
	h := d.editHost(old)
	delete(d.Hosts, old)
	h.ID, h.Boot, d.Hosts[successor] = successor, "", h
	for q := range d.Queues.All() {
		if !isPlacedOn(q, old) && !slices.ContainsFunc(q.Blocks, func(b cluster.Block) bool { return b.Host == old }) {
			continue
		}
		q = d.editQueue(q.Name)
		for _, p := range placementPointers(q) {
			if p.Host == old {
				p.Host = successor
			}
			p.Replicas = slices.Clone(p.Replicas)
			for i, r := range p.Replicas {
				if r.Host == old { // The replica may have voted, so it must find its log missing, and not create a new one.
					p.Replicas[i].Host, p.Replicas[i].Created = successor, true
				}
			}
		}
		for i, b := range q.Blocks {
			if b.Host == old {
				q.Blocks[i].Host = successor
			}
		}
	}
}

func (d *draft) rename(host, name string) {
	d.editHost(host).Name = name
	d.touchQueuesOn(host) // Their addresses change.
}

func (d *draft) touchQueuesOn(host string) {
	for q := range d.Queues.All() {
		if isPlacedOn(q, host) {
			d.editQueue(q.Name)
		}
	}
}

// recordRestart stores a host's new Boot, and gives the parts on that host new epochs.
func (d *draft) recordRestart(host, boot string) {
	h := d.editHost(host)
	h.Boot, h.Leaving = boot, false
	for q := range d.Queues.All() {
		if !q.Running || !isPlacedOn(q, host) {
			continue
		}
		d.dropRetiring(q.Name, func(p cluster.Placement) bool { return p.Host == host })
		q = d.editQueue(q.Name)
		for _, p := range placementPointers(q) {
			if p.Host == host {
				restartPlacement(q, p)
			}
		}
	}
}

func (c MarkHost) apply(d *draft) error {
	h := d.Hosts[c.ID]
	if h == nil || c.Boot != "" && c.Boot != h.Boot {
		return nil
	}
	if c.Full != nil && *c.Full != h.Full {
		d.editHost(c.ID).Full = *c.Full
		d.touchQueuesOn(c.ID) // A new revision makes the hosts tell the queues' leaders.
	}
	lost, leaving, draining := *cmp.Or(c.Lost, &h.Lost), *cmp.Or(c.Leaving, &h.Leaving), *cmp.Or(c.Draining, &h.Draining)
	if lost != h.Lost || leaving != h.Leaving || draining != h.Draining {
		h = d.editHost(c.ID)
		h.Lost, h.Leaving, h.Draining = lost, leaving, draining
	}
	return nil
}

func (c RemoveHost) apply(d *draft) error {
	if d.Hosts[c.ID] == nil {
		return nil
	}
	for _, r := range c.Relocations {
		d.relocate(r)
	}
	isHere := func(b cluster.Block) bool { return b.Host == c.ID }
	for _, q := range d.Queues.Sorted() {
		if isPlacedOn(q, c.ID) {
			return conflict("the host %s still has a part of the queue %s: %s", d.HostName(c.ID), q.Name, d.howToEmpty(d.Hosts[c.ID], q))
		}
		if slices.ContainsFunc(q.Blocks, isHere) {
			q = d.editQueue(q.Name)
			q.Blocks = slices.DeleteFunc(q.Blocks, isHere)
		}
	}
	delete(d.Hosts, c.ID)
	d.changed = true
	return nil
}

// howToEmpty tells an operator what would take the parts of q off h.
func (d *draft) howToEmpty(h *cluster.Host, q *cluster.Queue) string {
	for _, p := range q.Exchanges {
		if (h.Lost || h.Leaving) && d.lacksMajorityWith(p, h) {
			return fmt.Sprintf("Exchange %d has no majority without it, so a drain cannot help; start roqd there again or, if the host is gone for good, "+
				"see 'roqctl queue salvage %s', discard the Exchange, or remove the queue", p.ID, q.Name)
		}
	}
	if h.Draining {
		return "it is being drained, so wait for that, and see that another host can take the part"
	}
	return "drain it first, which needs another host"
}

// lacksMajorityWith reports whether p has a replica on h, and too few voters on hosts that run to change its members.
func (d *draft) lacksMajorityWith(p cluster.Placement, h *cluster.Host) bool {
	var voters, running int
	for _, r := range p.Replicas {
		if !r.Voter {
			continue
		}
		voters++
		if other := d.Hosts[r.Host]; other != nil && !other.Lost && !other.Leaving && r.Fault == "" {
			running++
		}
	}
	return 2*running <= voters && slices.ContainsFunc(p.Replicas, func(r cluster.Replica) bool { return r.Host == h.ID })
}

func isPlacedOn(q *cluster.Queue, host string) bool { return slices.Contains(q.Hosts(), host) }

func (d *draft) checkHost(id string) error {
	if d.Hosts[id] == nil {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "the chosen host has just been replaced: try again")
	}
	return nil
}
