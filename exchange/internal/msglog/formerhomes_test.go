package msglog

import (
	"reflect"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
)

func formerHome(epoch, offset, from, to int64) record.FormerHome {
	return record.FormerHome{Epoch: epoch, Offset: offset, Keys: bsonproto.KeyRange{From: from, To: to}}
}

func TestARangeTakesAlongOnlyItsOwnFormerHomes(t *testing.T) {
	t.Parallel()
	s := newState()
	for i, h := range []record.FormerHome{formerHome(1, 10, 0, 40), formerHome(2, 20, 40, 60), formerHome(2, 30, 60, 70), formerHome(3, 5, 0, 99), {Epoch: 3}} {
		s.Offset = int64(i)
		decoded, err := record.Decode(record.Encode(record.FormerHomes{h}))
		if err != nil {
			t.Fatal(err)
		}
		s.applyFormerHomes(decoded.(record.FormerHomes))
	}
	s, err := decodeState(s.encode())
	if err != nil {
		t.Fatal(err)
	}
	want := record.FormerHomes{formerHome(9, 4, 50, 100), formerHome(2, 30, 50, 70)}
	if got := s.formerHomesOf(bsonproto.KeyRange{From: 50, To: 100}, 9); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestKeyFencesAreBoundedAndKeepTheirKeys(t *testing.T) {
	t.Parallel()
	s := newState()
	s.applyFormerHomes(record.FormerHomes{formerHome(1, 1, 0, 10), formerHome(2, 1, 10, 20)})
	for range maxKeyFences {
		s.Offset++
		s.applyFormerHomes(record.FormerHomes{formerHome(2, s.Offset+1, 20, 30)})
	}
	want := []KeyFence{{0, formerHome(1, 1, 0, 10)}, {2, formerHome(2, 3, 10, 30)}}
	if len(s.KeyFences) != maxKeyFences || !reflect.DeepEqual(s.KeyFences[:2], want) {
		t.Errorf("there are %d fences, which begin with %v", len(s.KeyFences), s.KeyFences[:2])
	}
}
