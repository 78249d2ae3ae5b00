package bsonproto

import (
	"math"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestMarshalSuitsJavaClients(t *testing.T) {
	t.Parallel()
	for n, want := range map[int64]bson.Type{
		0: bson.TypeInt32, math.MaxInt32: bson.TypeInt32, math.MinInt32: bson.TypeInt32,
		math.MaxInt32 + 1: bson.TypeInt64, math.MinInt32 - 1: bson.TypeInt64,
	} {
		v := bson.Raw(Marshal(Rules{Exchange: &ExchangeRule{n}})).Lookup("AUTOSCALING_XCHANGE", "AUTOSCALING_XCHANGE_THR")
		if v.Type != want || v.AsInt64() != n {
			t.Errorf("%d became %v, want a %v", n, v, want)
		}
	}
	if v := bson.Raw(Marshal(struct{ Hosts []string }{})).Lookup("hosts"); v.Type != bson.TypeArray {
		t.Errorf("an empty list became %v", v)
	}
}

func TestIntegersOfAnyType(t *testing.T) {
	t.Parallel()
	decimal := func(text string) bson.Decimal128 {
		d, err := bson.ParseDecimal128(text)
		if err != nil {
			t.Fatal(err)
		}
		return d
	}
	for value, want := range map[any]int64{
		int32(2003): 2003, int64(1 << 40): 1 << 40, 2003.0: 2003, -1.0: -1,
		decimal("2.00E+3"): 2000, decimal("9007199254740993"): 9007199254740993,
	} {
		var got QueueRequest
		err := Unmarshal(Marshal(bson.M{"MinRevision": value, "CMD": 2000.0, "Unknown": true}), &got)
		if err != nil || got != (QueueRequest{Cmd: CmdLookup, MinRevision: want}) {
			t.Errorf("%v gave %+v, error %v", value, got, err)
		}
	}
	for _, value := range []any{
		0.5, math.NaN(), math.Inf(1), 1e19, "2000", true, nil,
		decimal("1.00000000000000000001"), decimal("1E+6000"), decimal("NaN"),
	} {
		if err := Unmarshal(Marshal(bson.M{"CMD": value}), new(Header)); err == nil || !strings.Contains(err.Error(), "whole number") {
			t.Errorf("%v gave error %v", value, err)
		}
	}
}

func nested(depth int, wrap func(bson.D) any) []byte {
	doc := bson.D{}
	for range depth - 1 {
		doc = bson.D{{Key: "x", Value: wrap(doc)}}
	}
	return Marshal(doc)
}

func inDocument(d bson.D) any { return d }
func inArray(d bson.D) any    { return bson.A{d} }
func inScope(d bson.D) any    { return bson.CodeWithScope{Code: "f()", Scope: d} }

func TestNestingIsBounded(t *testing.T) {
	t.Parallel()
	for deepest, wraps := range map[int][]func(bson.D) any{maxDepth: {inDocument, inScope}, maxDepth / 2: {inArray}} {
		for _, wrap := range wraps {
			if err := Unmarshal(nested(deepest, wrap), new(bson.D)); err != nil {
				t.Errorf("%T, at the limit: %v", wrap(nil), err)
			}
			for _, depth := range []int{deepest + 1, 10_000} {
				if err := Unmarshal(nested(depth, wrap), new(bson.D)); err == nil || !strings.Contains(err.Error(), "nested more than") {
					t.Errorf("%T, %d deep: error %v", wrap(nil), depth, err)
				}
			}
		}
	}
}

func framed(elements string) []byte {
	return append(append([]byte{byte(len(elements) + 5), 0, 0, 0}, elements...), 0)
}

func brokenDocuments() map[string][]byte {
	return map[string][]byte{
		"empty":               nil,
		"text":                []byte("2000,orders"),
		"cut short":           Marshal(Header{CmdLookup})[:9],
		"unknown type":        framed("\x63a\x00"),
		"unended name":        framed("\x10abc"),
		"short integer":       framed("\x10a\x00\x01"),
		"takes the last byte": framed("\x10a\x00\x01\x00\x00"),
		"long string":         framed("\x02a\x00\xff\xff\xff\x7fx\x00"),
		"negative string":     framed("\x02a\x00\xf0\xff\xff\xffx\x00"),
		"negative document":   framed("\x03a\x00\xff\xff\xff\xff\x00"),
		"empty document":      framed("\x03a\x00\x00\x00\x00\x00"),
		"overflowing binary":  framed("\x05a\x00\xff\xff\xff\x7f\x00"),
		"code without scope":  framed("\x0fa\x00\x09\x00\x00\x00\xff\xff\xff\xff\x00"),
	}
}

func TestBrokenDocumentsAreRefused(t *testing.T) {
	t.Parallel()
	for name, data := range brokenDocuments() {
		if Unmarshal(data, new(QueueRequest)) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestARequestThatStartsWithACommaIsBSON(t *testing.T) {
	t.Parallel()
	want := QueueRequest{Cmd: CmdLookup, Queue: strings.Repeat("q", 18)}
	data := Marshal(want)
	if len(data) != 44 || data[0] != ',' {
		t.Fatalf("the request is %q", data)
	}
	var got QueueRequest
	if err := Unmarshal(data, &got); err != nil || got != want {
		t.Errorf("got %+v, error %v", got, err)
	}
	if IsDocument([]byte("2000," + strings.Repeat("q", 39))) {
		t.Error("44 bytes of text were taken for BSON")
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add(Marshal(SetRulesRequest{CmdSetRules, "orders", Rules{Name: "r", Host: &HostRule{80, 90}}}))
	f.Add(Marshal(bson.D{{Key: "CMD", Value: bson.NewDecimal128(0x3040<<48, 2000)}, {Key: "QName", Value: "q"}}))
	f.Add(nested(3, inScope))
	f.Add(nested(3, inArray))
	for _, data := range brokenDocuments() {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second SetRulesRequest
		if Unmarshal(data, &first) != nil {
			return
		}
		encoded := Marshal(first)
		if err := Unmarshal(encoded, &second); err != nil || string(Marshal(second)) != string(encoded) {
			t.Fatalf("%+v came back as %+v, error %v", first, second, err)
		}
	})
}
