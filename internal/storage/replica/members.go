package replica

import (
	"encoding/json"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// roster is who should be in a group. nil means that nobody has said.
type roster struct {
	revision int64
	members  []Member
}

// orNewer returns r, unless it is unusable or other is newer.
func (r *roster) orNewer(other *roster) *roster {
	if r == nil || len(r.members) == 0 || checkIDs(r.members) != nil || other != nil && other.revision > r.revision {
		return other
	}
	return r
}

func (r *roster) wants(id uint64) bool {
	if r == nil {
		return true
	}
	_, ok := find(r.members, id)
	return ok
}

func find(members []Member, id uint64) (Member, bool) {
	for _, m := range members {
		if m.ID == id {
			return m, true
		}
	}
	return Member{}, false
}

func validID(id uint64) bool { return id != raft.None && !raft.IsLocalMsgTarget(id) }

func checkIDs(members []Member) error {
	for i, m := range members {
		if _, repeated := find(members[:i], m.ID); repeated || !validID(m.ID) {
			return fmt.Errorf("member ID %d is reserved or repeated: choose another", m.ID)
		}
	}
	return nil
}

// change is one step from one membership to the next.
type change struct {
	kind     pb.ConfChangeType
	id       uint64
	Address  string `json:"address"`
	Revision int64  `json:"revision"`
}

func (c change) confChange() *pb.ConfChange {
	return &pb.ConfChange{Type: c.kind.Enum(), NodeId: new(c.id)}
}

func (c change) encode() (_ *pb.ConfChange, err error) {
	encoded := c.confChange()
	encoded.Context, err = json.Marshal(c)
	return encoded, err
}

func decodeChange(data []byte) (change, error) {
	var encoded pb.ConfChange
	if err := proto.Unmarshal(data, &encoded); err != nil {
		return change{}, err
	}
	c := change{kind: encoded.GetType(), id: encoded.GetNodeId()}
	if _, known := pb.ConfChangeType_name[int32(c.kind)]; !known || !validID(c.id) {
		return c, fmt.Errorf("unknown membership change %d of member %d", c.kind, c.id)
	}
	err := json.Unmarshal(encoded.GetContext(), &c)
	return c, err
}

func (c change) applyTo(members []Member) []Member {
	members = slices.Clone(members)
	i := slices.IndexFunc(members, func(m Member) bool { return m.ID == c.id })
	switch {
	case c.kind == pb.ConfChangeRemoveNode && i >= 0:
		return slices.Delete(members, i, i+1)
	case c.kind == pb.ConfChangeUpdateNode && i >= 0:
		members[i].Address = c.Address
	case c.kind == pb.ConfChangeAddNode && i >= 0:
		members[i].Voter = true
	case c.kind == pb.ConfChangeAddLearnerNode && i < 0:
		return append(members, Member{ID: c.id, Address: c.Address})
	}
	return members
}

// view is what a leader knows of its group. Its methods decide, and do nothing.
type view struct {
	self     uint64
	revision int64
	members  []Member
	progress map[uint64]progress
}

type progress struct {
	live, caughtUp bool
	match          uint64
}

// plan returns the next membership change, or else whom to hand over to, or neither.
func (v view) plan(want *roster, preferred uint64) (*change, uint64) {
	if want = v.current(want); want != nil {
		c, complete := v.grow(want)
		if c == nil && complete {
			c = v.shrink(want)
		}
		if c != nil {
			c.Revision = want.revision
			return c, 0
		}
		if complete && !want.wants(v.self) {
			if to := v.successor(want, preferred); want.wants(to) && v.progress[to].caughtUp {
				return nil, to
			}
		}
	}
	if m, _ := find(v.members, preferred); m.Voter && preferred != v.self && want.wants(preferred) && v.progress[preferred].caughtUp {
		return nil, preferred
	}
	return nil, 0
}

func (v view) current(want *roster) *roster {
	if want != nil && want.revision < v.revision {
		return nil
	}
	return want
}

// grow also reports whether all who are wanted are voters.
func (v view) grow(want *roster) (_ *change, complete bool) {
	complete = true
	for _, w := range want.members {
		switch m, ok := find(v.members, w.ID); {
		case !ok:
			return &change{kind: pb.ConfChangeAddLearnerNode, id: w.ID, Address: w.Address}, false
		case w.Address != "" && w.Address != m.Address:
			return &change{kind: pb.ConfChangeUpdateNode, id: w.ID, Address: w.Address}, false
		case !m.Voter && v.progress[w.ID].caughtUp:
			return &change{kind: pb.ConfChangeAddNode, id: w.ID}, false
		case !m.Voter:
			complete = false
		}
	}
	return nil, complete
}

// shrink keeps a member without which the live voters would be no majority.
func (v view) shrink(want *roster) *change {
	for _, m := range v.members {
		if m.ID != v.self && !want.wants(m.ID) && v.hasMajorityWithout(m.ID) {
			return &change{kind: pb.ConfChangeRemoveNode, id: m.ID}
		}
	}
	return nil
}

func (v view) hasMajorityWithout(id uint64) bool {
	voters, live := 0, 0
	for _, m := range v.members {
		if m.Voter && m.ID != id {
			voters++
			if v.progress[m.ID].live {
				live++
			}
		}
	}
	return 2*live > voters
}

// successor returns the other live voter that is best fit to lead, or 0: one that is wanted if
// there is any, and of those the preferred one, or else the one with the longest log.
func (v view) successor(want *roster, preferred uint64) uint64 {
	want = v.current(want)
	var best uint64
	var bestRank []uint64
	for _, m := range v.members {
		p := v.progress[m.ID]
		rank := []uint64{0, 0, p.match}
		if want.wants(m.ID) {
			rank[0] = 1
		}
		if m.ID == preferred && p.caughtUp {
			rank[1] = 1
		}
		if m.Voter && m.ID != v.self && p.live && slices.Compare(rank, bestRank) > 0 {
			best, bestRank = m.ID, rank
		}
	}
	return best
}
