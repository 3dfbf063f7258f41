package pg

import "time"

// XID is a transaction id with its epoch, so that it orders correctly across wraparound.
type XID uint64

// ShortXID is a transaction id as the WAL stores it, without its epoch.
type ShortXID uint32

// Widen gives the id the epoch that puts it closest to near. The server keeps all live ids within
// 2^31 of each other, so any recent id serves as near.
func (x ShortXID) Widen(near XID) XID {
	wide := int64(near) + int64(int32(uint32(x)-uint32(near)))
	if wide < 0 {
		return XID(x)
	}
	return XID(wide)
}

// OID identifies a database object.
type OID uint32

// FirstUserOID is the lowest OID that an object made after initdb can have.
const FirstUserOID OID = 16384

// SystemID identifies a cluster and its physical replicas.
type SystemID uint64

// Timeline counts a cluster's promotions, from 1.
type Timeline uint32

// Timestamp is a moment in microseconds since the start of 2000, UTC.
type Timestamp int64

const unixMicrosAt2000 = 946_684_800_000_000

// TimestampOf converts t, dropping what is finer than a microsecond.
func TimestampOf(t time.Time) Timestamp { return Timestamp(t.UnixMicro() - unixMicrosAt2000) }

// Time returns the moment in UTC.
func (t Timestamp) Time() time.Time { return time.UnixMicro(int64(t) + unixMicrosAt2000).UTC() }
