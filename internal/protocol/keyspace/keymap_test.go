package keyspace

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/roq-go/roq/bsonproto"
)

func TestOrderingKey(t *testing.T) {
	for _, c := range []struct {
		key   string
		parts int
		want  string
	}{
		{"order.17.paid", 0, "order.17.paid"}, {"order.17.paid", 1, "order"}, {"order.17.paid", 2, "order.17"},
		{"order.17", 2, "order.17"}, {"order.17.", 2, "order.17"}, {"order", 2, "order"}, {"", 1, ""}, {"..a", 2, "."}, {"a.", 2, "a."},
	} {
		if got := string(OrderingKey([]byte(c.key), c.parts)); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestTheHashOfAKeyNeverChanges(t *testing.T) {
	const xxh64OfABC = 0x44bc2cf5ad770999
	if h := HashOf([]byte("abc.def"), 1); h != xxh64OfABC || h.Point() != xxh64OfABC>>32 {
		t.Fatalf("the hash is %x, and its point %x", h, h.Point())
	}
}

func TestAMapAlwaysCoversTheKeySpaceOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := NewMap(1)
		for range 60 {
			before, exchange := m, rapid.IntRange(1, 5).Draw(t, "exchange")
			switch source := rapid.SampledFrom(m.Homes).Draw(t, "source"); {
			case rapid.IntRange(0, 5).Draw(t, "discard") == 0:
				m, _ = Without(m, exchange, exchange%5+1)
			case m.Move != nil:
				m = Finish(m)
				if !RangeOf(m, before.Move.Target).Covers(before.Move.KeyRange) {
					t.Fatalf("%+v lacks the move %+v", m, *before.Move)
				}
			default:
				bounds := rapid.SampledFrom([]int64{source.From, (source.From + source.To) / 2, source.To, source.From + 1, 0})
				keys := bsonproto.KeyRange{From: bounds.Draw(t, "from"), To: bounds.Draw(t, "to")}
				m, _ = Begin(m, bsonproto.KeyMove{KeyRange: keys, Source: source.Exchange, Target: exchange})
			}
			next, seen := int64(0), map[int]bool{}
			for _, h := range m.Homes {
				if h.From != next || h.IsEmpty() || seen[h.Exchange] || HomeOf(m, h.To-1) != h.Exchange {
					t.Fatalf("%+v after %+v", m, before)
				}
				next, seen[h.Exchange] = h.To, true
			}
			if next != bsonproto.KeyPoints {
				t.Fatalf("%+v ends early", m)
			}
		}
	})
}
