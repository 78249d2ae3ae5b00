package record

import (
	"encoding/binary"

	"github.com/roq-go/roq/bsonproto"
)

// FormerHomes precedes a takeover, and says which Exchanges may have earlier messages of the keys that it brings.
type FormerHomes []FormerHome

// FormerHome says that the Exchange of an Epoch may have messages of some Keys, up to an Offset. Without Keys, it says
// that the Exchange has ended.
type FormerHome struct {
	Epoch, Offset int64
	Keys          bsonproto.KeyRange
}

const formerHomeSize = 4 * 8

func (r FormerHomes) encode() []byte {
	var body []byte
	for _, h := range r {
		for _, n := range [...]int64{h.Epoch, h.Offset, h.Keys.From, h.Keys.To} {
			body = binary.BigEndian.AppendUint64(body, uint64(n))
		}
	}
	return encode('w', numbers{}, body)
}

func decodeFormerHomes(body []byte) (r FormerHomes) {
	for ; len(body) >= formerHomeSize; body = body[formerHomeSize:] {
		r = append(r, FormerHome{number(body), number(body[8:]), bsonproto.KeyRange{From: number(body[16:]), To: number(body[24:])}})
	}
	return r
}
