package ids

import (
	"github.com/roq-go/roq/exchange/internal/varints"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// EncodeDuplicates returns a batch's duplicates as its record lists them: in varints, each the difference from the one before.
func EncodeDuplicates(duplicates []wire.Duplicate) (b []byte) {
	var before wire.Duplicate
	for _, d := range duplicates {
		b = varints.Append(b, d.Index-before.Index, d.Exchange-before.Exchange, d.Offset-before.Offset, d.StoredMicros-before.StoredMicros)
		before = d
	}
	return b
}

// ParseDuplicates decodes what [EncodeDuplicates] wrote.
func ParseDuplicates(b []byte) (duplicates []wire.Duplicate, _ error) {
	r := varints.NewReader(b)
	for d := (wire.Duplicate{}); r.Left() > 0; {
		d = wire.Duplicate{Index: d.Index + r.Number(), Exchange: d.Exchange + r.Number(), Offset: d.Offset + r.Number(), StoredMicros: d.StoredMicros + r.Number()}
		duplicates = append(duplicates, d)
	}
	return duplicates, r.Err()
}
