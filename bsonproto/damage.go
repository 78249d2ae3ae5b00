package bsonproto

import (
	"fmt"
	"strings"
)

// SalvageRequest salvages Exchanges for which the latest verification has a [Salvage].
type SalvageRequest struct {
	Cmd       Command `bson:"CMD"`
	Queue     string  `bson:"QName"`
	Exchanges []int   `bson:"Exchanges"`
}

// VerificationReply says how far the latest verification or salvage of a queue has come.
type VerificationReply struct {
	Reply        `bson:",inline"`
	Done         bool         `bson:"Done"`
	Verification Verification `bson:"Verification"`
}

// Verification is what reading all replicas of a durable queue has shown.
type Verification struct {
	Queue string `bson:"QName" json:"queue"`
	// Intact is set if every replica was read, and is whole now.
	Intact    bool               `bson:"Intact" json:"intact"`
	Exchanges []VerifiedExchange `bson:"Exchanges" json:"exchanges"`
}

// VerifiedExchange is one Exchange of a [Verification].
type VerifiedExchange struct {
	ID       int               `bson:"ID" json:"id"`
	Replicas []VerifiedReplica `bson:"Replicas" json:"replicas"`
	// Salvage is what a salvage would do. It is set only if the replicas that answer cannot heal by themselves.
	Salvage *Salvage `bson:"Salvage,omitempty" json:"salvage,omitempty"`
	// Salvaged is what a salvage has just done.
	Salvaged *Salvage `bson:"Salvaged,omitempty" json:"salvaged,omitempty"`
}

// Verdict is the outcome of verifying one replica.
type Verdict string

// The verdicts.
const (
	VerdictIntact      Verdict = "intact"
	VerdictRepaired    Verdict = "repaired"    // it was damaged, and is intact now
	VerdictDamaged     Verdict = "damaged"     // it runs, and lacks records that no other replica has given it
	VerdictStopped     Verdict = "stopped"     // it cannot run
	VerdictUnreachable Verdict = "unreachable" // its host is lost or stopped
	VerdictPending     Verdict = "pending"     // it is still being read
)

// VerifiedReplica is one replica of a [VerifiedExchange].
type VerifiedReplica struct {
	Host    string  `bson:"Host" json:"host"`
	Verdict Verdict `bson:"Verdict" json:"verdict"`
	// Damage names the first file that is damaged, or why the replica cannot run.
	Damage string `bson:"Damage,omitempty" json:"damage,omitempty"`
	// Log is nil if the replica's log could not be read.
	Log *VerifiedLog `bson:"Log,omitempty" json:"log,omitempty"`
}

// VerifiedLog is the extent of a replica's log.
type VerifiedLog struct {
	// End is the offset of the log's last message.
	End int64 `bson:"End" json:"end"`
	// Unreadable counts the messages before End that are damaged.
	Unreadable int64 `bson:"Unreadable" json:"unreadable"`
}

// Salvage makes one replica's log the Exchange's, and deletes the other replicas.
type Salvage struct {
	Host        string `bson:"Host" json:"host"`
	VerifiedLog `bson:",inline"`
	// Unread names the hosts whose replicas could not be read. Messages that only they have are lost.
	Unread []string `bson:"Unread,omitempty" json:"unread,omitempty"`
	// Later is how many messages after End another replica is known to have. They are lost too.
	Later int64 `bson:"Later,omitempty" json:"later,omitempty"`
	// OpenEnded is set if the log itself may have lost messages after End.
	OpenEnded bool `bson:"OpenEnded,omitempty" json:"open_ended,omitempty"`
}

// String says what is kept, and what is or may be lost.
func (s Salvage) String() string {
	text := fmt.Sprintf("the replica on %s is kept, up to message %d", s.Host, s.End)
	if s.Unreadable > 0 {
		text += fmt.Sprintf("; damaged messages become a gap (%d)", s.Unreadable)
	}
	if s.Later > 0 {
		text += fmt.Sprintf("; later messages, which a more damaged replica has, are lost (%d)", s.Later)
	}
	if s.OpenEnded {
		text += "; its damage may have taken later messages"
	}
	if len(s.Unread) > 0 {
		text += fmt.Sprintf("; the replicas on %s cannot be read and are given up, with any confirmed messages that only they have", strings.Join(s.Unread, ", "))
	}
	return text
}
