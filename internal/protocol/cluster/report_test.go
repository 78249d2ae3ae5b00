package cluster

import (
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func TestASumWithAnEstimateIsAnEstimate(t *testing.T) {
	t.Parallel()
	exact := bsonproto.GroupStats{Name: "g", Waiting: 1, Failed: 2, Dropped: 3}
	var sum []bsonproto.GroupStats
	for _, part := range []bsonproto.GroupStats{exact, {Name: "g", Waiting: 10, Estimated: true}, exact, {Name: "other", Waiting: 5}} {
		sum = AddGroups(sum, []bsonproto.GroupStats{part})
	}
	want := []bsonproto.GroupStats{{Name: "g", Waiting: 12, Estimated: true, Failed: 4, Dropped: 6}, {Name: "other", Waiting: 5}}
	if !slices.Equal(sum, want) {
		t.Errorf("got %+v, want %+v", sum, want)
	}
}
