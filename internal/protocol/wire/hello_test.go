package wire

import (
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
)

func TestParseHello(t *testing.T) {
	t.Parallel()
	hello, err := ParseHello(bsonproto.Marshal(Hello{Service: Subscribe, From: FromOffset, Offset: 7}))
	if err != nil || hello.Offset != 7 || hello.Level != level.First {
		t.Errorf("a hello without a level became %+v, %v", hello, err)
	}
	for name, doc := range map[string]any{
		"start":  Hello{Service: Subscribe, From: "last"},
		"option": map[string]any{"service": "subscribe", "novelty": 1},
	} {
		if _, err := ParseHello(bsonproto.Marshal(doc)); err == nil {
			t.Errorf("an unknown %s was accepted", name)
		}
	}
}
