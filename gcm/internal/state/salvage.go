package state

import (
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Verify asks every replica of a queue to verify its log. If Halt names Exchanges, only they are verified, and
// they first stop their replicas, so that none confirms another message before a salvage has chosen among them.
type Verify struct {
	Queue string
	Halt  []int `bson:",omitempty"`
}

// Refound ends the salvage of an Exchange. A new Raft group starts from the log of the member From, and the other
// replicas are deleted. With From 0 the salvage is given up, and the replicas run again.
type Refound struct {
	Queue   string
	ID      int
	From    int64
	Salvage bsonproto.Salvage
}

func (c Verify) apply(d *draft) error {
	if _, err := ReplicatedQueue(d.last, c.Queue); err != nil {
		return err
	}
	q := d.editQueue(c.Queue)
	for i := range q.Exchanges {
		p := &q.Exchanges[i]
		halts := slices.Contains(c.Halt, p.ID)
		if p.Salvaging || len(c.Halt) > 0 && !halts {
			continue
		}
		p.Salvaging, p.Replicas = halts, slices.Clone(p.Replicas)
		for j := range p.Replicas {
			p.Replicas[j].Verify, p.Replicas[j].Findings = d.Revision, nil
		}
	}
	return nil
}

func (c Refound) apply(d *draft) error {
	q, i, err := d.findExchange(c.Queue, c.ID)
	if err != nil || !q.Exchanges[i].Salvaging {
		return err
	}
	q = d.editQueue(q.Name)
	p := &q.Exchanges[i]
	p.Salvaging = false
	source := slices.IndexFunc(p.Replicas, func(r cluster.Replica) bool { return r.Member == c.From })
	if source < 0 {
		return nil
	}
	for _, r := range p.Replicas {
		if r.Member != c.From {
			d.addTombstone(q.ID, r.Member)
		}
	}
	host := p.Replicas[source].Host
	if host != p.Host {
		d.recordGoneFront(q, *p)
		p.Host, p.Ports = host, 0
	}
	// The Raft group gets a new name, so that it ignores the replicas that were left out.
	p.Group, p.Founders, p.Started = fmt.Sprintf("%s-%d", q.ID, d.Revision), 1, false
	p.Replicas = []cluster.Replica{{Member: d.newMember(), Host: host, Voter: true, Salvages: c.From, Verify: d.Revision}}
	p.Salvaged = &cluster.Salvaged{Revision: d.Revision, Salvage: c.Salvage}
	return nil
}

// keepSalvaged keeps a host that was left out of a salvage from bringing back the old Raft group.
func keepSalvaged(adopted, known *cluster.Queue) {
	for _, p := range known.Exchanges {
		i := slices.IndexFunc(adopted.Exchanges, func(old cluster.Placement) bool { return old.ID == p.ID })
		if i < 0 || p.Salvaged == nil {
			continue
		}
		if old := adopted.Exchanges[i].Salvaged; old == nil || old.Revision < p.Salvaged.Revision {
			adopted.Exchanges[i] = p
		}
	}
}
