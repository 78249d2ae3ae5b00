package cluster

import "github.com/roq-go/roq/bsonproto"

// Findings are the result of verifying one replica's whole log.
type Findings struct {
	// Revision is the [Replica.Verify] that asked for this verification.
	Revision int64
	// Term and Index are those of the log's last entry. Index is 0 if no log could be read.
	Term, Index int64
	bsonproto.VerifiedLog
	// OpenEnded is set if entries after the last readable one may be lost.
	OpenEnded bool
	Damage    string
	Repaired  bool
	// Stalled is set if the replica takes no part in its Raft group.
	Stalled bool
}

// MaxDamageText bounds [Findings.Damage], which the State keeps.
const MaxDamageText = 512

// Verified returns the findings of r's latest verification, or nil if its host has not reported them yet.
func (r Replica) Verified() *Findings {
	if r.Findings == nil || r.Findings.Revision != r.Verify {
		return nil
	}
	return r.Findings
}

// Salvaged records the latest salvage of an Exchange.
type Salvaged struct {
	Revision int64
	Salvage  bsonproto.Salvage
}
