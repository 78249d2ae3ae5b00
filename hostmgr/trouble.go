package hostmgr

import "github.com/roq-go/roq/internal/protocol/cluster"

// trouble returns what ails a replica, and false if it is well.
func (p *part) trouble() (cluster.Trouble, bool) {
	t := cluster.Trouble{Member: p.member}
	if err := p.failure(); err != nil {
		t.Fault = err.Error()
		return t, true
	}
	if p.exchange == nil {
		t.Fault = "it is halted for a salvage"
		return t, true
	}
	status := p.exchange.Status()
	t.Damage, t.Leaderless, t.Full, t.Behind = status.Replica.Damage, status.Replica.Leader == 0, status.Full, status.Replica.Behind
	return t, t.Damage != "" || t.Leaderless || t.Full != "" || len(t.Behind) > 0
}
