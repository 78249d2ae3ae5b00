package factory

import (
	"bytes"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func TestADocumentWhoseLengthSpellsACommandIsNotOne(t *testing.T) {
	const length, overhead = '2' | ','<<8, 13
	document := bsonproto.Marshal(map[string]string{"x": strings.Repeat("x", length-overhead)})
	if r := Parse(LookupPort, [][]byte{document}); !bytes.HasPrefix(document, []byte("2,")) || r.Cmd != 0 {
		t.Errorf("%.8q was read as %+v", document, r)
	}
}

func TestASecondFrameFailsInTheFormOfTheFirst(t *testing.T) {
	if r := Parse(HostPort, Text("1002,q", "more")); r.Err == nil || string(r.Failure()[0]) != "1004, " {
		t.Errorf("got %+v, which fails as %q", r, r.Failure())
	}
}
