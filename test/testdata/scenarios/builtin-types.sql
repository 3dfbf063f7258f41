-- Each built-in type, alone and in an array, after a column that leaves it misaligned.
do $$
declare
  kind text;
  sample text;
  name text;
  n int := 0;
begin
  for kind, sample in values
    ('bool', 'no'), ('int2', '-7'), ('int4', '70000'), ('int8', '-7000000000'), ('float4', '7e-7'), ('float8', '7.7e77'),
    ('numeric', '-70.070'), ('money', '7000.07'), ('oid', '4000000000'), ('xid', '4000000000'), ('cid', '7'),
    ('xid8', '18000000000000000000'), ('tid', '(70000,7)'), ('"char"', '7'), ('name', 'Seven'), ('char(5)', 'é'),
    ('varchar', ' pad '), ('text', 'семь'), ('bytea', 'seven'), ('bit(9)', '101010101'), ('varbit', ''), ('refcursor', 'portal'),
    ('uuid', 'FFFFFFFF-0000-7777-8888-ABCDEFABCDEF'), ('date', '1777-07-07'), ('time', '07:07:07.07'), ('timetz', '07:00+07'),
    ('timestamp', '1977-07-07 07:07'), ('timestamptz', '2077-07-07 07:07-07'), ('interval', '7 weeks ago'),
    ('inet', '198.51.100.7/24'), ('inet', '::'), ('inet', '2001:db8:0:0:7:0:0:7'), ('inet', '::198.51.100.7'), ('cidr', '198.51.100.7/32'),
    ('macaddr', '0a-0b-0c-0d-0e-0f'), ('macaddr8', '0a-0b-0c-0d-0e-0f'), ('point', '7e20,-0'), ('line', '(0,1),(2,5)'),
    ('lseg', '1,2,3,4.5'), ('box', '1,4,3,2'), ('path', '[(7,7)]'), ('path', '(1,2),(3,4)'), ('polygon', '0,0,0,1,1,0'), ('circle', '0,0,0.7'),
    ('json', '[7 ]'), ('jsonb', '{"seven":[7.0]}'), ('xml', 'text <b/>'), ('xml', '<?xml version="1.0" encoding="UTF-8"?><a/>'),
    ('jsonpath', '$.**{2 to last}."k y"[*] ? (exists(@.a) || !(@.b starts with $p)).double() * -2'),
    ('tsvector', 'a\\b:3C,1 zeta'), ('tsquery', '(a | b:AD) <-> !c:* & d'), ('tsquery', ''), ('pg_lsn', 'FFFFFFFF/7'),
    ('pg_snapshot', '7:77:7,70'), ('txid_snapshot', '7:7:'), ('int2vector', '7 -7'), ('oidvector', ''),
    ('regclass', 'pg_type'), ('regtype', 'int8'), ('regproc', 'now'), ('regprocedure', 'abs(int4)'), ('regoperator', '+(int4,int4)'),
    ('regoper', '||/'), ('regconfig', 'simple'), ('regdictionary', 'simple'), ('regnamespace', 'public'), ('regrole', 'feed'),
    ('regcollation', '"C"'), ('aclitem', 'feed=r/postgres'),
    ('int4range', '(6,7]'), ('int8range', '[7,)'), ('numrange', '[7.0,7.00]'), ('daterange', '(,1777-07-07]'),
    ('tsrange', 'empty'), ('tstzrange', '(1977-07-07 07:07Z,)'), ('int4multirange', '{[7,7]}'), ('int8multirange', '{(,0),(7,)}'),
    ('nummultirange', '{[0.7,7)}'), ('datemultirange', '{}'), ('tsmultirange', '{(,)}'), ('tstzmultirange', '{(,1977-07-07 07:07Z]}')
  loop
    n := n + 1;
    name := 'sample' || n;
    execute format('create table %s (odd bool, one %s, many %2$s[], tail int2); alter table %1$s replica identity full', name, kind);
    execute format('insert into %s values (true, %L, %L, 7)', name, sample,
      '{"' || regexp_replace(sample, '["\\]', '\\\&', 'g') || '"}');
    execute format('delete from %s', name);
  end loop;
end $$;
