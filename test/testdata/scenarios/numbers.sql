-- Numerics in both stored forms, and floats where the shortest digits are easy to get wrong.
create table exact (id serial primary key, n numeric, tens numeric(3, -2), cash money);
insert into exact (n) select v::numeric from unnest('{NaN,Infinity,-Infinity,0,0.00000,-0.1,1e131071,-1e-16383,99999999.99990000}'::text[]) v;
insert into exact (n) select ('-12345.678e' || e)::numeric from generate_series(-270, 270) e;
insert into exact (n) values ((repeat('1029384756', 1200) || '.' || repeat('05', 400))::numeric);
insert into exact (tens, cash) values (12345, '92233720368547758.07'), (-49, '-92233720368547758.08'), (0, 0), (50, -0.05);
create table rough (id serial primary key, d float8, f float4);
insert into rough (d, f) select v::float8, v::float4 from unnest('{0,-0,NaN,Infinity,-Infinity,0.1,100000,1000000,16777216,1.4e-45,3.4028235e38}'::text[]) v;
insert into rough (d) values ('4.9e-324'), ('2.2250738585072009e-308'), ('1.7976931348623157e308'), ('9007199254740992'), ('999999999999999.9');
insert into rough (d) select (m || 'e' || e)::float8 from generate_series(-30, 40) e, generate_series(1, 9) m;
insert into rough (f) select (m || 'e' || e)::float4 from generate_series(-12, 37) e, generate_series(1, 9) m;
insert into rough (d) select 2::float8 ^ e from generate_series(-1020, 1020, 7) e;
create table whole (s int2, i int4, b int8 primary key);
insert into whole values (-32768, -2147483648, -9223372036854775808), (32767, 2147483647, 9223372036854775807);
insert into whole (b) select (10::numeric ^ e)::int8 - less from generate_series(0, 18) e, generate_series(0, 1) less;
