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

func TestANameIsUnknownUntilEveryExchangeHasReportedIt(t *testing.T) {
	t.Parallel()
	type named = bsonproto.NamedSubscriberStats
	defined := []bsonproto.NamedSubscriber{{Name: "audit"}, {Name: "new"}}
	exchanges := []bsonproto.ExchangeStats{
		{DelayedMessages: 1, ExpiredMessages: 2, Named: []named{{Name: "audit", Lag: 1, Attached: true, Standbys: 1}, {Name: "new", Lag: 5}}},
		{DelayedMessages: 10, ExpiredMessages: 20, Named: []named{{Name: "removed", Lag: 9}, {Name: "audit", Lag: 2, Standbys: 1}}},
	}
	want := []named{{Name: "audit", Lag: 3, Attached: true, Standbys: 1}, {Name: "new", Lag: 5, Unknown: true}}
	if got := SumNamed(defined, exchanges); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	exchanges, want[0].Unknown = append(exchanges, bsonproto.ExchangeStats{Unknown: true}), true
	if got := SumNamed(defined, exchanges); !slices.Equal(got, want) {
		t.Errorf("with an unknown Exchange: got %+v, want %+v", got, want)
	}
	if sum := SumStats("q", exchanges); !sum.Unknown || sum.DelayedMessages != 11 || sum.ExpiredMessages != 22 {
		t.Errorf("the sums are %+v", sum)
	}
}
