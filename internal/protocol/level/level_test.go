package level

import (
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

type part struct {
	Old string
	New []int `bson:"new,omitempty" level:"2"`
}

type whole struct {
	bsonproto.Header `bson:",inline"`
	Time             time.Time
	Bytes            []byte
	One              *part
	List             []part
	ByName           map[string]*part
	Later            bool `level:"3"`
}

func TestNeededFindsTaggedFieldsAtAnyDepth(t *testing.T) {
	plain, tagged := part{Old: "x", New: []int{}}, part{New: []int{0}}
	for want, docs := range map[int][]whole{
		1: {{}, {Time: time.Now(), Bytes: []byte("x"), One: &plain, List: []part{plain}, ByName: map[string]*part{"a": &plain, "b": nil}}},
		2: {{One: &tagged}, {List: []part{plain, tagged}}, {ByName: map[string]*part{"a": &tagged}}},
		3: {{One: &tagged, Later: true}},
	} {
		for _, doc := range docs {
			if got := Needed(doc); got != want {
				t.Errorf("%+v needs level %d, want %d", doc, got, want)
			}
		}
	}
}

func TestDecodeRefusesAnUnknownFieldAtAnyDepth(t *testing.T) {
	type doc = map[string]any
	known := whole{Header: bsonproto.Header{Cmd: 1}, Time: time.Now(), One: &part{New: []int{1}}, List: []part{{}}, ByName: map[string]*part{"a": {}}}
	if err := Decode(bsonproto.Marshal(known), new(whole)); err != nil {
		t.Error(err)
	}
	unknown := doc{"old": "x", "surprise": 0}
	for _, d := range []doc{{"surprise": nil}, {"one": unknown}, {"list": []doc{{}, unknown}}, {"byname": doc{"a": unknown}}} {
		if err := Decode(bsonproto.Marshal(d), new(whole)); err == nil || !strings.Contains(err.Error(), `"surprise"`) {
			t.Errorf("%v: got %v", d, err)
		}
	}
}
