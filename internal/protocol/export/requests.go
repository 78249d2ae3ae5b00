package export

import "github.com/roq-go/roq/bsonproto"

// An import has three steps. The client asks a GCM for a [Plan], and uploads each Exchange to the host that the plan
// names, which stages it. It then has the GCM commit. That claims the staged logs, and creates the queue in one change.

// These commands of the admin port are no part of the public protocol.
const (
	CmdDefinition   bsonproto.Command = 2910 // [bsonproto.QueueRequest], answered by [DefinitionReply]
	CmdPlanImport   bsonproto.Command = 2911 // [PlanRequest], answered by [Plan]; it changes nothing
	CmdCommitImport bsonproto.Command = 2912 // [CommitRequest]
)

// DefinitionReply describes a queue that is to be exported.
type DefinitionReply struct {
	bsonproto.Reply `bson:",inline"`
	Definition      Definition
	// Queue says where the Exchanges run.
	Queue bsonproto.Queue
}

// PlanRequest asks whether and where an export can become the queue of a name.
type PlanRequest struct {
	Cmd   bsonproto.Command `bson:"CMD"`
	Queue string            `bson:"QName"`
	// Outline is the export's [Manifest.Outline].
	Outline Manifest
	// Storage has the settings that are to differ from the export's.
	Storage bsonproto.Storage
}

// Plan answers a [PlanRequest].
type Plan struct {
	bsonproto.Reply `bson:",inline"`
	// Imported says that the queue was made from this export already.
	Imported bool
	Storage  bsonproto.Storage
	// Hosts names, for each Exchange, the host that is to stage it.
	Hosts []string
	// ExpiredBefore is the Unix time, in microseconds, before which messages are too old for Storage.
	ExpiredBefore int64
}

// Upload asks a host to stage one Exchange. The hello that holds it has the new queue's ID, and the epoch.
type Upload struct {
	// Queue is the new queue's name.
	Queue string
	Cut   Cut
	// MaxBytes is the new queue's limit, which decides the size of its segments.
	MaxBytes int64
}

// CommitRequest makes a queue of the staged logs. The first host has the [Manifest].
type CommitRequest struct {
	Cmd     bsonproto.Command `bson:"CMD"`
	Queue   string            `bson:"QName"`
	QueueID string
	Storage bsonproto.Storage
	// Hosts and Epochs have one element for each Exchange.
	Hosts  []string
	Epochs []int64
}
