package replica

import (
	"encoding/json"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// desiredMembers says who should be in a Raft group. It is nil until SetMembers is called.
type desiredMembers struct {
	revision int64
	members  []Member
}

// orNewer returns d, unless it is unusable or other is newer.
func (d *desiredMembers) orNewer(other *desiredMembers) *desiredMembers {
	if d == nil || len(d.members) == 0 || checkIDs(d.members) != nil || other != nil && other.revision > d.revision {
		return other
	}
	return d
}

func (d *desiredMembers) wants(id uint64) bool {
	return d == nil || slices.ContainsFunc(d.members, func(m Member) bool { return m.ID == id })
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
	return &pb.ConfChange{Type: c.kind.Enum(), NodeId: new(c.id), Context: encodeJSON(c)}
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

// groupView is what a leader knows of its Raft group. Its methods only decide, and change nothing.
type groupView struct {
	self     uint64
	revision int64
	members  []Member
	progress map[uint64]progress
}

// progress is how one member is doing. match is the last entry that it is known to hold.
type progress struct {
	live, caughtUp bool
	match          uint64
}

// plan returns the next membership change, or else the member to transfer the lead to, or neither.
func (v groupView) plan(want *desiredMembers, preferred uint64) (*change, uint64) {
	want = v.unlessOutdated(want)
	if want != nil {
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

// unlessOutdated returns want, or nil if a later list has already changed the membership.
func (v groupView) unlessOutdated(want *desiredMembers) *desiredMembers {
	if want != nil && want.revision < v.revision {
		return nil
	}
	return want
}

// grow returns the next change that adds, moves or promotes a desired member. It also reports whether all of them
// are voters.
func (v groupView) grow(want *desiredMembers) (_ *change, complete bool) {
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

// shrink returns the next change that removes a member. It keeps one without which the live voters would be no
// majority.
func (v groupView) shrink(want *desiredMembers) *change {
	for _, m := range v.members {
		if m.ID != v.self && !want.wants(m.ID) && v.hasMajorityWithout(m.ID) {
			return &change{kind: pb.ConfChangeRemoveNode, id: m.ID}
		}
	}
	return nil
}

func (v groupView) hasMajorityWithout(id uint64) bool {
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

// successor returns the other live voter that is best fit to lead, or 0. A desired member comes first, then the
// preferred one, and then the one with the most entries.
func (v groupView) successor(want *desiredMembers, preferred uint64) uint64 {
	want = v.unlessOutdated(want)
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
