package message

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"
)

func manyHeaders(n int) map[string]string {
	headers := map[string]string{}
	for i := range n {
		headers[fmt.Sprint("h", i)] = ""
	}
	return headers
}

func TestHeadersAreKeptInLowerCaseOrRefusedWithTheCause(t *testing.T) {
	type headers = map[string]string
	for _, test := range []struct {
		headers, want headers
		refusal       string
	}{
		{headers: headers{"TraceParent": " a:b é ", "x.y_z!": ""}, want: headers{"traceparent": " a:b é ", "x.y_z!": ""}},
		{headers: manyHeaders(64), want: manyHeaders(64)},
		{headers: headers{"a": strings.Repeat("v", 16383)}, want: headers{"a": strings.Repeat("v", 16383)}},
		{headers: manyHeaders(65), refusal: "the limit is 64"},
		{headers: headers{"a": strings.Repeat("v", 16384)}, refusal: "the limit is 16384"},
		{headers: headers{"": "v"}, refusal: "invalid header name"},
		{headers: headers{"a b": "v"}, refusal: "invalid header name"},
		{headers: headers{"\u212a": "v"}, refusal: "invalid header name"}, // The Kelvin sign's lower case is k.
		{headers: headers{"a": "1\nb:2"}, refusal: "control characters"},
		{headers: headers{"a": "\u0085"}, refusal: "control characters"},
		{headers: headers{"a": "\xff"}, refusal: "UTF-8"},
		{headers: headers{"a": "1", "A": "2"}, refusal: "twice"},
	} {
		encoded, err := AppendHeaders(nil, test.headers)
		got := headers{}
		for name, value := range encoded.All {
			got[string(name)] = string(value)
		}
		if !strings.Contains(fmt.Sprint(err), test.refusal) || !maps.Equal(got, test.want) || encoded.check() != nil {
			t.Errorf("%.60q gave %.60q and %v", test.headers, got, err)
		}
	}
}

func TestAReaderFindsEachMessagesAttributes(t *testing.T) {
	all := []Attributes{{Headers: Headers("a:1\n"), TTL: time.Second, AtMicros: 7}, {}, {Headers: Headers{}, Delay: MaxDelay}}
	var batch, bare Batch
	for _, a := range all {
		batch.AppendWith(a.AppendBlock(nil), []byte("key"), nil, []byte("payload"))
	}
	bare.Append([]byte("key"), nil, []byte("payload"))
	for i, want := range all {
		var r Reader
		r.Reset(batch.Skip(int64(i)))
		if !r.Next() || !reflect.DeepEqual(r.Attributes(), want) || !bytes.Equal(r.Frames(), bare.Bytes) || string(r.Key()) != "key" {
			t.Errorf("message %d is %q with %+v, want %+v", i, r.Frames(), r.Attributes(), want)
		}
	}
}

// FuzzCheckBlock shows that an Exchange takes only the attributes that the client could have written.
func FuzzCheckBlock(f *testing.F) {
	for _, a := range []Attributes{
		{Headers: Headers("a:1\nb:\n"), TTL: 1}, {Headers: Headers("b:1\na:2\n")}, {Headers: Headers("A:1\n")}, {Headers: Headers("a:\r\n")},
		{Headers: Headers("a:1")}, {Headers: Headers(":1\n")}, {Headers: Headers("a:1\na:2\n")}, {Headers: Headers("a:\xc3\n")}, {Headers: Headers("a:é")},
		{Headers: Headers("a\n")}, {Delay: MaxDelay + 1}, {Delay: 1, AtMicros: 1}, {TTL: -1},
	} {
		f.Add(a.AppendBlock(nil))
	}
	f.Add([]byte{blockMarker, 0, 0})
	f.Add([]byte{blockMarker, 0, 2, 1, 0})
	f.Add([]byte{blockMarker, 0, 1, 8})
	f.Fuzz(func(t *testing.T, b []byte) {
		a, err := CheckBlock(b[:BlockSize(b)])
		if err != nil {
			return
		}
		headers := map[string]string{}
		for name, value := range a.Headers.All {
			headers[string(name)] = string(value)
		}
		again, err := AppendHeaders(nil, headers)
		if err != nil || !bytes.Equal(again, a.Headers) || a.TTL < 0 || a.Delay > MaxDelay || a.Delay != 0 && a.AtMicros != 0 {
			t.Errorf("%q was taken as %+v", b, a)
		}
	})
}
