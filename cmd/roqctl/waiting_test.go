package main

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

func TestAWaitIsExplainedAlsoWithoutAMajorityOfGCMs(t *testing.T) {
	t.Parallel()
	for health, want := range map[bsonproto.Health]string{
		bsonproto.HealthOK: "", bsonproto.HealthDegraded: "", bsonproto.HealthUnavailable: "waiting: queue q is unavailable: why",
		bsonproto.HealthUnknown: "warning: the health of queue q is unknown: why",
	} {
		if got := describeObstacle("q", bsonproto.Queue{Health: health, Reason: "why"}, nil); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	damaged := bsonproto.Queue{Exchanges: []bsonproto.Exchange{{Replicas: []bsonproto.Replica{{State: bsonproto.ReplicaRepairing}}}}}
	if got := describeObstacle("q", damaged, nil); !strings.Contains(got, "is damaged") {
		t.Errorf("got %q", got)
	}
	if got := describeObstacle("q", bsonproto.Queue{}, client.ErrNoGCM); !strings.Contains(got, "no GCM") {
		t.Errorf("got %q", got)
	}
}
