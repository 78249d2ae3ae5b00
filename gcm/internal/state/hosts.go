package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/cluster"
)

// RegisterHost records a host's name and its present process. Whoever proposes it has made sure
// that no other host is connected under that name.
type RegisterHost struct {
	// Cluster is the one that the host has joined before, or "".
	Cluster string
	ID      string
	Name    string
	Boot    string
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
	return bsonproto.Failf(bsonproto.ReasonInvalid,
		"the host's data directory belongs to cluster %s, and this GCM runs cluster %s: check --gcm, or give the host a new --data-dir",
		joined, s.Cluster)
}

func (d *draft) registerHost(c RegisterHost) error {
	if err := CheckCluster(d.last, c.Cluster); err != nil {
		return err
	}
	known, namesake := d.Hosts[c.ID], HostNamed(d.last, c.Name)
	switch {
	case known == nil && namesake == nil:
		d.Hosts[c.ID], d.changed = &cluster.Host{ID: c.ID, Name: c.Name}, true
	case known == nil:
		d.takeOver(namesake.ID, c.ID)
	case known != namesake:
		if namesake != nil {
			// That one has moved too. It keeps its queues, under the name that has come free, until
			// it registers and says where it is.
			d.rename(namesake.ID, known.Name)
		}
		d.rename(c.ID, c.Name)
	}
	if d.Hosts[c.ID].Boot != c.Boot {
		d.reboot(c.ID, c.Boot)
	}
	return nil
}

// takeOver gives all that a host had to its successor, the same machine with a new data directory.
func (d *draft) takeOver(old, successor string) {
	h := d.editHost(old)
	delete(d.Hosts, old)
	h.ID, h.Boot, d.Hosts[successor] = successor, "", h
	for name, q := range d.Queues {
		if !isPlacedOn(q, old) && !slices.ContainsFunc(q.Blocks, func(b cluster.Block) bool { return b.Host == old }) {
			continue
		}
		q = d.editQueue(name)
		for _, p := range editable(q) {
			if p.Host == old {
				p.Host = successor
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
	for _, q := range d.Queues {
		if isPlacedOn(q, host) {
			d.editQueue(q.Name) // its addresses change, so it needs a new Revision
		}
	}
}

func (d *draft) reboot(host, boot string) {
	d.editHost(host).Boot = boot
	for name, q := range d.Queues {
		if !q.Running || !isPlacedOn(q, host) {
			continue
		}
		q = d.editQueue(name)
		for _, p := range editable(q) {
			if p.Host == host {
				renew(q, p)
			}
		}
	}
}

func isPlacedOn(q *cluster.Queue, host string) bool {
	return slices.ContainsFunc(q.Placements(), func(p cluster.Placement) bool { return p.Host == host })
}

func (d *draft) checkHost(id string) error {
	if d.Hosts[id] == nil {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "the chosen host has just been replaced: try again")
	}
	return nil
}
