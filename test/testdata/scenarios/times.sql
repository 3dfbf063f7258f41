-- The ends of each range, the years around zero, and offsets and intervals with every sign.
set timezone = 'Asia/Kathmandu';
set datestyle = 'German';
create table instant (id serial primary key, d date, s timestamp, z timestamptz, t time, o timetz);
insert into instant (d, s, z) select v::date, v::timestamp, v::timestamptz from unnest(array[
  'infinity', '-infinity', 'epoch', '4713-01-01 BC', '0001-12-31 23:59:59.9 BC', '0001-01-01', '0401-02-29 BC', '0999-09-09 09:09:09.000009',
  '1582-10-05', '1900-03-01', '1999-12-31 23:59:59.999999', '2000-02-29', '2100-02-28 24:00', '9999-12-31 23:59:59', '10000-01-01', '294276-12-31']) v;
insert into instant (d) values ('4714-11-24 BC'), ('5874897-12-31');
insert into instant (t, o) values ('00:00', '00:00-15:59:59'), ('24:00', '24:00+15:59:59'), ('12:34:56.000010', '01:00:00.25+00:00:01'), ('23:59:59.999999', '03:00-00:30');
create table lapse (id serial primary key, i interval, coarse interval hour to minute);
insert into lapse (i, coarse) select v, v from generate_series(-1, 1) m, generate_series(-1, 1) d, generate_series(-1, 1) s,
  make_interval(months => 13 * m, days => d, secs => 3661.5 * s) v;
insert into lapse (i) values ('178956970 years 7 months'), ('-178956970 years -8 months'), ('-2147483648 days'), ('2562047788 hours'), ('-1 microsecond'), ('2 years 2 months 2 days');
\since 17
insert into lapse (i) values ('infinity'), ('-infinity');
