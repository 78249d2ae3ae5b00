package wire

import (
	"github.com/roq-go/roq/bsonproto"
)

// Notice is what a Monitor tells a Go client. It sends one every second, empty if nothing has changed.
type Notice struct {
	// Queue is sent at first, and after each change.
	Queue *bsonproto.Queue `bson:"queue,omitempty"`
	// Assigned is the epoch of the Exchange that the publisher should use.
	Assigned int64 `bson:"assigned,omitempty"`
	// Unsure says that the Monitor cannot reach a GCM, and so may have been replaced without knowing.
	Unsure bool `bson:"unsure,omitempty"`
}

// Status is what a Go client tells a Monitor.
type Status struct {
	// Using is the epoch of an Exchange that the publisher chose for itself.
	Using int64                    `bson:"using,omitempty"`
	KPI   *bsonproto.SubscriberKPI `bson:"kpi,omitempty"`
}
