-- Empty, unbounded and quoted bounds, in ranges, multiranges and arrays of both.
create type textrange as range (subtype = text, collation = "C");
create type size as enum ('s', 'm', 'x l');
create type sizerange as range (subtype = size);
create type smallrange as range (subtype = int2);
create table slice (id serial primary key, i int4range, b int8range, n numrange, d daterange, s tsrange, z tstzrange, t textrange, e sizerange, h smallrange);
insert into slice (i, b, n, d, s, z, t, e, h)
  select v::int4range, v::int8range, v::numrange, v::daterange, v::tsrange, v::tstzrange, v::textrange, v::sizerange, v::smallrange
  from unnest(array['empty', '(,)']) v;
insert into slice (i, b, n, d, s, z, t, e, h) values
  ('(1,2]', '(,-1]', '(-0.50,Infinity]', '(-infinity,"0001-01-01 BC"]', '[2001-02-03 04:05:06.7,)', '(,infinity)', textrange('', '(")\ ', '(]'), '[s,"x l"]', '(-3,3)'),
  ('[-2147483648,)', '[1,9223372036854775806]', '[1e-20,1e20]', '[2000-01-01,2000-01-01]', '[-infinity,infinity]', '[2001-01-01 00:00+05:30,2002-01-01 00:00Z]',
    textrange('a', repeat('b', 200)), '(m,)', '[1,1]');
create table slices (id serial primary key, i int4multirange, n nummultirange, d datemultirange, t textmultirange, h smallmultirange, a int8range[], m tstzmultirange[]);
insert into slices (i, n, d, t, h, a, m) values ('{}', '{(,)}', '{[2020-01-01,2020-02-01),[2021-01-01,)}', '{(,a),(a,"b b"],[ccc,dddd)}', '{[1,2],[4,5]}',
  array['empty', null, '[1,2]']::int8range[], array['{}', '{[2020-01-01 00:00Z,)}']::tstzmultirange[]);
insert into slices (n, t) select range_agg(numrange(n, n + 1.0 / (n + 1))), range_agg(textrange(n || 'a', n || repeat('b', n))) from generate_series(1, 70) n;
create table booking (during tsrange primary key);
insert into booking values ('empty'), ('[2020-01-01,)');
delete from booking;
